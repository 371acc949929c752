"""Running many builds in one process of `app.py`, since an emulated one is slow to start."""

import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

APP = Path(__file__).with_name("app.py")


@dataclass
class Job:
    build: Path
    """A build's folder, of a target in `app.OPENERS`."""
    calls: Sequence[Sequence[np.ndarray]]
    """The inputs of each call."""


@dataclass
class Result:
    outputs: list[list[np.ndarray]] = field(default_factory=list)
    """Those of each call."""
    failure: str | None = None
    """How the process ended, if it did so in this job."""


def run_jobs(python: Sequence[str], jobs: Mapping[str, Job]) -> dict[str, Result]:
    """`python` starts an interpreter, as from `cores.python_on`. A crash fails only its own job."""
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        waiting = {name: _write(jobs[name], Path(scratch, str(n))) for n, name in enumerate(jobs)}
        while waiting:
            command = [*python, APP, *waiting.values()]
            ended = subprocess.run(command, cwd=scratch, capture_output=True, errors="replace")
            for name in list(waiting):
                folder = waiting.pop(name)
                if not (folder / "done").exists():
                    results[name] = Result(
                        [], f"exit code {ended.returncode}: {ended.stderr[-900:]}"
                    )
                    break
                results[name] = Result([_read(folder, n) for n in range(len(jobs[name].calls))])
    return results


def _write(job, folder):
    folder.mkdir()
    (folder / "build").symlink_to(Path(job.build).resolve())
    for number, inputs in enumerate(job.calls):
        np.savez(folder / f"inputs-{number}.npz", *inputs)
    return folder


def _read(folder, number):
    with np.load(folder / f"outputs-{number}.npz") as arrays:
        return list(arrays.values())
