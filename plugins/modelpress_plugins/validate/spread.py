"""`spread_error`: a build's error, over how much the source's output varies between samples.

It is 0 for the source, and 1 for a build that ignores its input and gives the mean answer.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from modelpress.api import Array, Graph, Model, real_positions
from modelpress_plugins.validate.distances import Outputs
from modelpress_plugins.validate.parts import CONSTANT, find_parts, makers
from modelpress_plugins.validate.trials import Trial

FLOAT_NOISE = 1e-5
"""No part is judged more finely than this share of its output's largest value."""

_ORDERINGS = {"topk", "nonzero"}
"""Their indices change places at the slightest error, so the values beside them are judged."""


class Excess(NamedTuple):
    ratio: float
    subject: str = ""
    """Such as `[4:84] of axis 1 of 'output'`."""


class Spread:
    """The source's outputs on some trials, divided into parts."""

    def __init__(self, graph: Graph, model: Model, trials: Sequence[Trial]) -> None:
        self._outputs = [_Output(graph, i, model, trials) for i in range(len(graph.outputs))]
        self.varies = any(output.varies for output in self._outputs)

    def error(self, results: Mapping[int, Outputs]) -> Excess:
        """That of the worst part, from a build's results for some of the trials, by position."""
        found = (excess for output in self._outputs for excess in output.errors(results))
        return max(found, default=Excess(0.0))


class _Output:
    """One output as rows: each sample is one, or each position where samples differ in size."""

    def __init__(self, graph: Graph, index: int, model: Model, trials: Sequence[Trial]) -> None:
        value, self._index, self._name = graph.outputs[index], index, graph.output_names[index]
        self._source = [trial.source[index] for trial in trials]
        self._masks = [
            real_positions(model.inputs, trial.inputs, value.shape, array)
            for trial, array in zip(trials, self._source, strict=True)
        ]
        self._row_axes = self._find_row_axes(trials)
        rows = self._rows(dict(enumerate(self._source)))
        self.varies = bool((rows != rows[:1]).any())
        ops, codes = makers(graph, value, trials[0].inputs)
        is_whole = rows.dtype.kind != "f"
        self._chooses = rows.dtype == bool or (is_whole and bool({"argmax", "argmin"} & set(ops)))
        self._parts, self._spreads = [], []
        if rows.size and not (is_whole and _ORDERINGS & set(ops)):
            axes = [axis for axis in range(value.rank) if axis not in self._row_axes]
            first = None if codes is None else self._rows({0: codes})[:1]
            if first is None or first.shape[1:] != rows.shape[1:] or not len(first):
                self._parts = find_parts(rows, axes, ops[:1], None)
            else:
                self._parts = find_parts(rows, axes, ops, first[0])
            self._spreads = list(self._spread_of_parts(rows.astype(np.float64)))

    def errors(self, results: Mapping[int, Outputs]) -> Iterator[Excess]:
        arrays = {number: outputs[self._index] for number, outputs in results.items()}
        if any(array.shape != self._source[number].shape for number, array in arrays.items()):
            yield Excess(math.inf, f"'{self._name}'")
            return
        actual, expected = self._rows(arrays), self._rows({n: self._source[n] for n in arrays})
        if not self._parts or not len(actual):
            return
        if self._chooses:
            yield Excess(_disagreement(actual, expected), f"'{self._name}'")
            return
        with np.errstate(all="ignore"):
            squares = np.square(np.subtract(actual, expected, dtype=np.float64)).mean(0)
        for part, spread in zip(self._parts, self._spreads, strict=True):
            ratio = math.sqrt(np.mean(squares, where=part.elements)) / spread
            subject = f"{part.where} of '{self._name}'" if part.where else f"'{self._name}'"
            yield Excess(ratio if math.isfinite(ratio) else math.inf, subject)

    def _find_row_axes(self, trials: Sequence[Trial]) -> list[int]:
        shapes = [array.shape for array in self._source]
        axes = {a for a, sizes in enumerate(zip(*shapes, strict=True)) if len(set(sizes)) > 1}
        if shapes[0] and all(
            t.inputs[0].shape[:1] == s[:1] for t, s in zip(trials, shapes, strict=True)
        ):
            axes.add(0)
        for mask in (mask for mask in self._masks if mask is not None):
            axes.update(axis for axis, size in enumerate(mask.shape) if size > 1)
        return sorted(axes)

    def _rows(self, arrays: Mapping[int, Array]) -> Array:
        rows, front = [], range(len(self._row_axes))
        for number, array in arrays.items():
            moved, mask = np.moveaxis(array, self._row_axes, front), self._masks[number]
            sizes = moved.shape[: len(front)]
            flat = moved.reshape(math.prod(sizes), *moved.shape[len(front) :])
            if mask is not None:
                real = np.moveaxis(mask, self._row_axes, front)
                flat = flat[np.broadcast_to(real.reshape(real.shape[: len(front)]), sizes).ravel()]
            rows.append(flat)
        return np.concatenate(rows)

    def _spread_of_parts(self, rows: Array) -> Iterator[float]:
        variance, squares = rows.var(0, ddof=min(1, len(rows) - 1)), np.square(rows).mean(0)
        least = FLOAT_NOISE * np.abs(rows).max()
        for part in self._parts:
            spread, size = (math.sqrt(np.mean(a, where=part.elements)) for a in (variance, squares))
            # What does not vary can only be judged against its size.
            yield max(spread if spread > CONSTANT * size else size, least) or 1.0


def _disagreement(actual: Array, expected: Array) -> float:
    """How often two choices differ, over how often they would between different samples."""
    differ = float((actual != expected).mean())
    shifts = np.unique(np.linspace(1, len(actual) - 1, 8, dtype=int))
    by_chance = np.mean([(actual != np.roll(expected, shift, 0)).mean() for shift in shifts])
    return differ and differ / max(float(by_chance), differ)
