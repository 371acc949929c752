"""An imported model with PyTorch's answers, and the verdict on a build of it."""

import pickle
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

import modelpress
from modelpress.api import Array, Graph, Model, UnsupportedOp, execute, load_graph, save_graph
from modelpress.testing import build, import_graph

TOLERANCE = 1e-3
LEAST_EFFECT = 10 * TOLERANCE
PLANTED_FAULTS = 6

Result = dict[str, Any]
"""The outcome, and `max_error` or the `reason`."""


def max_error(actual: Sequence[Array], expected: Sequence[Array]) -> float:
    """The worst output's largest difference over its largest value. Infinite if incomparable."""
    if [(a.shape, a.dtype) for a in actual] != [(e.shape, e.dtype) for e in expected]:
        return np.inf
    errors = [np.abs(a - e).max() / np.abs(e).max() for a, e in zip(actual, expected, strict=True)]
    return float(np.nan_to_num(np.max(errors), nan=np.inf, posinf=np.inf))


@dataclass
class Subject:
    graph: Graph
    trials: list[list[Array]]
    expected: list[list[Array]]
    least_effect: float
    """The least change of output from another input, or from one layer's weights negated."""

    @classmethod
    def of(cls, model: Model, trials: list[list[Array]], importer: str) -> Self:
        expected = [model.run(inputs) for inputs in trials]
        effects = [max_error(*expected[:2])]
        weights = _weights_in_use(model, trials[0])
        for index in np.linspace(0, len(weights) - 1, PLANTED_FAULTS, dtype=int):
            weights[index].neg_()
            effects.append(max_error(model.run(trials[0]), expected[0]))
            weights[index].neg_()
        return cls(import_graph(model, importer), trials, expected, min(effects))

    def save(self, folder: Path) -> None:
        save_graph(self.graph, folder / "graph")
        answers = (self.trials, self.expected, self.least_effect)
        (folder / "answers.pickle").write_bytes(pickle.dumps(answers))

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        if not (answers := folder / "answers.pickle").exists():
            return None
        return cls(load_graph(folder / "graph"), *pickle.loads(answers.read_bytes()))

    def judge(self, target: str) -> Result:
        if not LEAST_EFFECT <= self.least_effect < np.inf:
            reason = f"a fault would hide: it changes the output by {self.least_effect:.1e}"
            return {"outcome": "failed", "reason": reason}
        with tempfile.TemporaryDirectory() as scratch:
            try:
                run = self._open(target, Path(scratch))
            except UnsupportedOp as error:
                return {"outcome": "refused", "reason": str(error)}
            worst = max(map(max_error, map(run, self.trials), self.expected))
        outcome = "right" if worst <= TOLERANCE else "wrong"
        return {"outcome": outcome, "max_error": worst, "least_effect": self.least_effect}

    def _open(self, target: str, folder: Path) -> Callable[[list[Array]], Sequence[Array]]:
        if target == "graph":
            return partial(execute, self.graph, backend="numpy")
        loaded = modelpress.load(build(target, self.graph.copy(), folder).folder, threads=1)
        return lambda inputs: loaded(*inputs)


def _weights_in_use(model: Model, inputs: list[Array]) -> list[torch.Tensor]:
    """The matrices and kernels of the layers that get a signal.

    Some heads serve only in training, and DETR's first decoder layer gets zeros.
    """
    layers = [
        layer
        for layer in model.module.modules()
        if isinstance(weight := getattr(layer, "weight", None), torch.nn.Parameter)
        and weight.squeeze().ndim > 1
    ]
    called = set()

    def record(layer: torch.nn.Module, given: Any) -> None:
        if given and torch.is_tensor(given[0]) and given[0].any():
            called.add(layer)

    hooks = [layer.register_forward_pre_hook(record) for layer in layers]
    model.run(inputs)
    for hook in hooks:
        hook.remove()
    return [layer.weight.data for layer in layers if layer in called]
