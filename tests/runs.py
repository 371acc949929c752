"""Made-up runs, and local servers to log them to."""

import socket
import subprocess
import time
import urllib.request
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from modelpress.reports.writing import write_reports
from modelpress.results.manifest import Manifest
from modelpress.runner.trackers import Trackers

MARKUP = '<script>alert(1)</script><img src=x> a|b `c` *d* _e_ [f](http://g) &lt; ]]> "it\'s" \\'


def make_manifest(number: int = 1, **changes: Any) -> Manifest:
    """A passing run with two builds. Higher numbers started later."""
    fields = {
        "status": "passed",
        "directory": "",
        "name": "tiny",
        "run_id": f"run-{number}",
        "started": (datetime(2025, 1, 1, tzinfo=UTC) + timedelta(days=number)).isoformat(),
        "seconds": 12.5,
        "recipe": {
            "model": {"uses": "timm", "name": "resnet18"},
            "stages": [{"uses": "onnx", "id": "fp32"}, {"uses": "benchmark", "threads": 2}],
        },
        "source": {"metrics": {"top1": 80.0, "latency_ms": 20.0}, "weights": "a" * 64},
        "data": {"calibration": {"samples": 100, "digest": "b" * 64}},
        "builds": {
            "fp32": make_build("fp32", top1=80.0, max_error=2e-7, latency_ms=10.0, speedup=2.0),
            "int8": make_build("int8", top1=79.5, max_error=0.04, latency_ms=4.0, speedup=5.0),
        },
        "stages": [{"id": "fp32", "uses": "onnx"}],
        "gates": [{"metric": "top1", "build": "int8", "value": 79.5, "outcome": "passed"}],
        "environment": {
            "python": "3.11.9",
            "platform": "Linux",
            "cpu": "Some CPU (avx2)",
            "cores": 2,
            "packages": {"torch": "2.14.1", "onnxruntime": "1.32.0"},
        },
    }
    return Manifest.model_validate(fields | changes)


def make_build(precision: str, **metrics: float) -> dict[str, Any]:
    return {
        "target": "onnx",
        "precision": precision,
        "files": [f"{precision}/model.onnx"],
        "metrics": metrics,
        "layers": {"error": {"conv1": 0.01, "fc": 0.04}, "time_ms": {"conv1": 3.0, "fc": 1.0}},
        "verdict": "passed",
    }


def save_run(artifacts: Path, manifest: Manifest) -> Manifest:
    """Lay out the run's folder as the runner does."""
    folder = artifacts / manifest.name / manifest.run_id
    folder.mkdir(parents=True)
    manifest.directory = str(folder)
    for build_id in manifest.builds:
        (folder / build_id).mkdir()
        (folder / build_id / "model.onnx").write_text(f"{build_id} of {manifest.run_id}")
    write_reports(manifest, folder)
    manifest.write(folder)
    return manifest


def track(artifacts: Path, manifest: Manifest) -> list[str]:
    """Take a saved run through the trackers as the runner does, and return the warnings."""
    warnings: list[str] = []
    trackers = Trackers(artifacts, manifest.name, warnings.append)
    trackers.start(manifest.run_id)
    manifest.baseline = trackers.baseline()
    trackers.finish(manifest)
    return list(dict.fromkeys(warnings))  # The runner shows equal warnings once.


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until_serving(process: subprocess.Popen, port: int) -> None:
    while process.poll() is None:
        try:
            urllib.request.urlopen(f"http://127.0.0.1:{port}/health", timeout=120).close()
        except OSError:
            time.sleep(0.1)
        else:
            return
    raise AssertionError("the server stopped")
