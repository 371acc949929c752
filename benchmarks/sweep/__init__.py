"""Build many architectures for every target, and compare each build with PyTorch.

Run `python -m benchmarks.sweep --help`. docs/sweep.md has the method and the results.
"""
