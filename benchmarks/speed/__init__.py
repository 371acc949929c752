"""Our builds timed beside their peers: `python -m benchmarks.speed`. See docs/benchmarks.md."""
