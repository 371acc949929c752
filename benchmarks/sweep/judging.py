"""Goes through the builds in a worker process, so that a crash costs only one of them."""

import json
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

import torch

from benchmarks.sweep.sets import architecture
from benchmarks.sweep.subject import Result, Subject
from modelpress.api import StageError, Worker, describe

TIME_LIMIT = 600

Results = dict[str, dict[str, Result]]
"""By architecture and target."""


class Judge:
    """Lives in the worker, and imports an architecture once for all its targets."""

    def __init__(self, importer: str, graphs: Path | None) -> None:
        self.importer, self.graphs = importer, graphs
        self.subjects: dict[str, Subject | Result] = {}

    def judge(self, name: str, target: str) -> Result:
        signal.alarm(TIME_LIMIT)  # It ends the process even inside native code.
        try:
            if name not in self.subjects:
                self.subjects = {name: self._subject(name)}
            subject = self.subjects[name]
            return subject.judge(target) if isinstance(subject, Subject) else subject
        except Exception as error:  # noqa: BLE001 - any failure is a result
            failure = {"outcome": "failed", "reason": describe(error)}
            self.subjects.setdefault(name, failure)
            return failure

    def _subject(self, name: str) -> Subject:
        folder = self.graphs and self.graphs / self.importer / name
        if folder and (saved := Subject.load(folder)):
            return saved
        chosen = architecture(name)
        torch.manual_seed(0)
        subject = Subject.of(chosen.create(), chosen.trials(), self.importer)
        if folder:
            subject.save(folder)
        return subject


def sweep(
    jobs: Sequence[tuple[str, str]],
    results: Results,
    path: Path,
    importer: str,
    graphs: Path | None = None,
) -> None:
    """Judge each (architecture, target), saving the results after each."""
    pending = list(jobs)
    while pending:
        with Worker("the sweep", f"{__name__}:Judge", importer, graphs) as worker:
            healthy = True
            while pending and healthy:
                name, target = pending.pop(0)
                try:
                    result = worker.call("judge", name, target)
                except StageError as error:
                    result, healthy = {"outcome": "failed", "reason": describe(error)}, False
                results.setdefault(name, {})[target] = result
                path.write_text(json.dumps(results, indent=1))
                print(name, target, cell(result), result.get("reason", ""), file=sys.stderr)


def cell(result: Result) -> str:
    error = f" {result['max_error']:.0e}".replace("0e+00", "0") if "max_error" in result else ""
    return (
        result["outcome"] if result["outcome"] == "right" else f"**{result['outcome']}**"
    ) + error
