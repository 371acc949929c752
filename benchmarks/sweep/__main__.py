"""Build many architectures for every target, and compare each build with PyTorch.

Run `python -m benchmarks.sweep --help`. docs/sweep.md has the method and the results.
"""

import argparse
import json
import signal
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import modelpress
from benchmarks.sweep.architectures import ARCHITECTURES, WEIGHTED, create, picture
from modelpress.api import Array, Graph, StageError, UnsupportedOp, Worker, describe, execute
from modelpress.testing import build, import_graph, model_of

TARGETS = ("graph", "onnx", "mkldnn", "pnnx", "ncnn", "openvino")
OUTCOMES = ("right", "refused", "failed", "wrong")
TOLERANCE = 1e-3
LEAST_EFFECT = 10 * TOLERANCE
PLANTED_FAULTS = 6
TIME_LIMIT = 600

Results = dict[str, dict[str, dict[str, Any]]]
"""By architecture and target: the outcome, and `max_error` or the `reason`."""


def max_error(actual: Sequence[Array], expected: Sequence[Array]) -> float:
    """The worst output's largest difference over its largest value. Infinite if incomparable."""
    if [(a.shape, a.dtype) for a in actual] != [(e.shape, e.dtype) for e in expected]:
        return np.inf
    errors = [np.abs(a - e).max() / np.abs(e).max() for a, e in zip(actual, expected, strict=True)]
    return float(np.nan_to_num(np.max(errors), nan=np.inf, posinf=np.inf))


class Subject:
    """A model, and what PyTorch gives for inputs other than the one it is captured with."""

    def __init__(self, module: torch.nn.Module, shape: list[int], importer: str) -> None:
        self.model, self.importer = model_of(module, [shape]), importer
        self.trials = [[picture(shape, seed).numpy()] for seed in (1, 2)]
        self.expected = [self.model.run(inputs) for inputs in self.trials]

    @cached_property
    def graph(self) -> Graph:
        return import_graph(self.model, self.importer)

    @cached_property
    def least_effect(self) -> float:
        """The least change of output from another input, or from one layer's weights negated."""
        effects = [max_error(*self.expected)]
        weights = [m.weight.data for m in self.model.module.modules() if isinstance(m, WEIGHTED)]
        for index in np.linspace(0, len(weights) - 1, PLANTED_FAULTS, dtype=int):
            weights[index].neg_()
            effects.append(max_error(self.model.run(self.trials[0]), self.expected[0]))
            weights[index].neg_()
        return min(effects)

    def judge(self, target: str) -> dict[str, Any]:
        if not LEAST_EFFECT <= self.least_effect < np.inf:
            reason = f"a fault would hide: it changes the output by {self.least_effect:.1e}"
            return {"outcome": "failed", "reason": reason}
        with tempfile.TemporaryDirectory() as scratch:
            try:
                run = self.open(target, Path(scratch))
            except UnsupportedOp as error:
                return {"outcome": "refused", "reason": str(error)}
            worst = max(map(max_error, map(run, self.trials), self.expected))
        outcome = "right" if worst <= TOLERANCE else "wrong"
        return {"outcome": outcome, "max_error": worst, "least_effect": self.least_effect}

    def open(self, target: str, folder: Path) -> Any:
        if target == "graph":
            return partial(execute, self.graph, backend="numpy")
        loaded = modelpress.load(build(target, self.graph.copy(), folder).folder, threads=1)
        return lambda inputs: loaded(*inputs)


class Judge:
    """Lives in a worker process, and keeps one model while its targets are tried."""

    def __init__(self, importer: str) -> None:
        self.importer = importer
        self.subjects: dict[str, Subject] = {}

    def judge(self, name: str, target: str) -> dict[str, Any]:
        signal.alarm(TIME_LIMIT)  # It ends the process even inside native code.
        if name not in self.subjects:
            self.subjects = {name: Subject(create(name), ARCHITECTURES[name].shape, self.importer)}
        return self.subjects[name].judge(target)


def sweep(jobs: Sequence[tuple[str, str]], results: Results, path: Path, importer: str) -> None:
    """Judge each (architecture, target), saving after each. A crash costs only that build."""
    pending = list(jobs)
    while pending:
        with Worker("the sweep", "benchmarks.sweep.__main__:Judge", importer) as worker:
            healthy = True
            while pending and healthy:
                name, target = pending.pop(0)
                try:
                    result = worker.call("judge", name, target)
                except StageError as error:
                    result, healthy = {"outcome": "failed", "reason": describe(error)}, False
                results.setdefault(name, {})[target] = result
                path.write_text(json.dumps(results, indent=1))
                print(name, target, _cell(result), result.get("reason", ""), file=sys.stderr)


def _cell(result: dict[str, Any]) -> str:
    error = f" {result['max_error']:.0e}".replace("0e+00", "0") if "max_error" in result else ""
    return (
        result["outcome"] if result["outcome"] == "right" else f"**{result['outcome']}**"
    ) + error


def table(results: Results, names: Sequence[str], targets: Sequence[str]) -> str:
    rows = [["Architecture", "Input", *targets], ["---"] * (len(targets) + 2)]
    for name in names:
        architecture = ARCHITECTURES[name]
        size = "x".join(map(str, architecture.size))
        cells = [_cell(results[name][target]) for target in targets]
        rows.append([f"{architecture.library} `{name}`", size, *cells])
    counts = [Counter(results[name][target]["outcome"] for name in names) for target in targets]
    rows += [[f"**{kind}**", "", *(str(count[kind]) for count in counts)] for kind in OUTCOMES]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description="Exits with 1 if a build is wrong or fails.")
    add = parser.add_argument
    add("--models", nargs="+", choices=ARCHITECTURES, default=list(ARCHITECTURES), metavar="NAME")
    add("--targets", nargs="+", choices=TARGETS, default=TARGETS)
    add("--importer", choices=["torchscript", "torch-export"], default="torchscript")
    add("--results", type=Path, help="default: artifacts/sweep-IMPORTER.json")
    add("--resume", action="store_true", help="skip what the results file has as right")
    options = parser.parse_args(arguments)

    path = options.results or Path(f"artifacts/sweep-{options.importer}.json")
    path.parent.mkdir(parents=True, exist_ok=True)
    results: Results = json.loads(path.read_text()) if path.exists() else {}
    chosen = [(name, target) for name in options.models for target in options.targets]

    def outcome(job: tuple[str, str]) -> str | None:
        return results.get(job[0], {}).get(job[1], {}).get("outcome")

    jobs = [job for job in chosen if not (options.resume and outcome(job) == "right")]
    # Untried builds go first, so that a run that is cut short still gets further than the last.
    jobs.sort(key=lambda job: options.resume and outcome(job) is not None)
    sweep(jobs, results, path, options.importer)
    print(table(results, options.models, options.targets))
    return int(any(outcome(job) in ("failed", "wrong") for job in chosen))


if __name__ == "__main__":
    sys.exit(main())
