"""`spread_error`: a build's error, over how much the source's output varies between samples.

It is 0 for the source, and 1 for a build that ignores its input and gives the mean answer.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from modelpress.ir.graph import Graph
from modelpress.ir.types import Array
from modelpress.serving.specs import TensorSpec
from modelpress.sources.output_sets import OutputSets
from modelpress.sources.spread.output_parts import CONSTANT, Part, find_parts, producers
from modelpress.sources.spread.rows import RowLayout, SourceRun

FLOAT_NOISE = 1e-6
"""No part is judged more finely than this share of its output's largest value."""

MASKED = -9000
"""Scores below this, and far below all others, only rule a choice out."""

PEAK = 5
"""Elements this many spreads from their mean are what a detector is for, however few they are."""

BACKGROUND = 3
"""Their error is judged against their lead over the rest, which reaches this many spreads."""

FEWEST_PEAKS = 4
"""In fewer rows than this, peaks are too few to judge."""

_CHOOSING = {"argmax", "argmin", "index_select", "gather", "embedding"}
"""Their integers name something, and are no quantities."""


class Excess(NamedTuple):
    ratio: float
    subject: str = ""
    """Such as `[4:84] of axis 1 of 'output'`."""
    of_peaks: bool = False


class Spread:
    """Measures `spread_error`. Each trial has a batch's `inputs` and `filler`, and a `source`.

    `sets` are the task's, and judge the outputs that they cover.
    """

    def __init__(
        self,
        graph: Graph,
        specs: Sequence[TensorSpec],
        trials: Sequence[SourceRun],
        sets: OutputSets | None = None,
    ) -> None:
        self._sets, self._trials = sets, trials
        covered = sets.positions(trials[0].source) if sets else ()
        self._covered = ", ".join(f"'{graph.output_names[i]}'" for i in sorted(covered))
        others = [i for i in range(len(graph.outputs)) if i not in covered]
        self._outputs = [_Output(graph, i, specs, trials) for i in others]
        self.varies = bool(covered) or any(output.varies for output in self._outputs)
        """Whether the source's answers differ. If not, errors are relative to their size."""

    def error(self, results: Mapping[int, Sequence[Array]]) -> Excess:
        """The worst part's `ratio` and `subject`, from outputs for some trials, by position."""
        found = [excess for output in self._outputs for excess in output.errors(results)]
        if self._sets:
            pairs = [(outputs, self._trials[number].source) for number, outputs in results.items()]
            found.append(Excess(self._sets.error(pairs), f"the sets in {self._covered}"))
        return max(found, default=Excess(0.0))


class _Output:
    def __init__(
        self, graph: Graph, index: int, specs: Sequence[TensorSpec], trials: Sequence[SourceRun]
    ) -> None:
        value, self._index, self._name = graph.outputs[index], index, graph.output_names[index]
        self._source = [trial.source[index] for trial in trials]
        self._layout = RowLayout(value, index, specs, trials)
        rows = self._layout.rows(dict(enumerate(self._source)))
        self.varies = bool((rows != rows[:1]).any())
        ops, codes = producers(graph, value, trials[0].inputs)
        is_whole = rows.dtype.kind != "f"
        self._ranks = is_whole and any(op in ("topk", "nonzero") or "sort" in op for op in ops)
        self._chooses = rows.dtype == bool or (is_whole and bool(_CHOOSING.intersection(ops)))
        # Indices change places at the slightest error, so the values beside them are judged.
        has_floats = any(output.dtype.startswith("float") for output in graph.outputs)
        self._is_judged = bool(rows.size) and not (self._ranks and has_floats)
        if self._is_judged and not (self._ranks or self._chooses):
            first = None if codes is None else self._layout.rows({0: codes})[:1]
            fits = first is not None and first.shape == rows[:1].shape
            self._numbers = _Numbers(rows, self._layout.axes, ops, first if fits else None)

    def errors(self, results: Mapping[int, Sequence[Array]]) -> Iterator[Excess]:
        arrays = {number: outputs[self._index] for number, outputs in results.items()}
        name = f"'{self._name}'"
        if any(array.shape != self._source[number].shape for number, array in arrays.items()):
            yield Excess(math.inf, name)
            return
        actual = self._layout.rows(arrays)
        expected = self._layout.rows({number: self._source[number] for number in arrays})
        if not self._is_judged or not actual.size:
            return
        if self._ranks and actual.ndim > 1:
            yield Excess(_disagreement(actual[..., 0], expected[..., 0]), f"the first of {name}")
        elif self._ranks or self._chooses:
            yield Excess(_disagreement(actual, expected), name)
        else:
            for ratio, where, of_peaks in self._numbers.errors(actual, expected):
                subject = f"{where} of {name}" if where else name
                yield Excess(ratio if math.isfinite(ratio) else math.inf, subject, of_peaks)


class _Numbers:
    """The statistics of rows of quantities."""

    def __init__(
        self, rows: Array, axes: Sequence[int], ops: Sequence[str], codes: Array | None
    ) -> None:
        low = rows < MASKED
        is_apart = low.any() and -10 * np.abs(rows[~low]).max(initial=0) > rows[low].max()
        self._masks = bool(is_apart and not low.all())
        kept = ~low if self._masks else np.full(rows.shape, True)
        self._mean = np.asarray(rows.sum(0, np.float64, where=kept) / kept.sum(0).clip(1))
        rows = np.where(kept, rows, self._mean)
        self._parts = find_parts(rows, axes, ops, None if codes is None else codes[0])
        variance, squares = rows.var(0, ddof=min(1, len(rows) - 1)), np.square(rows).mean(0)
        least = FLOAT_NOISE * np.abs(rows).max()
        self._spreads = []
        for part in self._parts:
            spread, size = _rms_of(variance, part), _rms_of(squares, part)
            # What does not vary can only be judged against its size.
            self._spreads.append(max(spread if spread > CONSTANT * size else size, least) or 1.0)

    def errors(self, actual: Array, expected: Array) -> Iterator[Excess]:
        if self._masks:
            masked = expected < MASKED
            actual = np.where(masked & (actual < MASKED / 2), self._mean, actual)
            expected = np.where(masked, self._mean, expected)
        with np.errstate(all="ignore"):
            squares = np.square(np.subtract(actual, expected, dtype=np.float64))
        for part, spread in zip(self._parts, self._spreads, strict=True):
            errors, values = squares[:, part.elements], expected[:, part.elements]
            yield Excess(math.sqrt(errors.mean()) / spread, part.where)
            means = self._mean[part.elements]
            for centre in (means, means.mean()):  # The second, for what always lies in one place.
                heights = np.abs(values - centre) / spread
                if (peaks := heights > PEAK).any(1).sum() >= FEWEST_PEAKS:
                    lead = spread * np.linalg.norm(heights[peaks] - BACKGROUND)
                    yield Excess(math.sqrt(errors[peaks].sum()) / float(lead), part.where, True)


def _rms_of(squares: Array, part: Part) -> float:
    return math.sqrt(np.mean(squares, where=part.elements))


def _disagreement(actual: Array, expected: Array) -> float:
    """How often two choices differ, over how often they would between different samples."""
    if len(actual) == 1:  # Then between different positions.
        actual, expected = actual.ravel(), expected.ravel()
    shifts = np.unique(np.linspace(1, len(actual) - 1, 8, dtype=int))
    by_chance = np.mean([(actual != np.roll(expected, shift, 0)).sum() for shift in shifts])
    # Three more, so that a flip or two of a choice that seldom varies decide nothing.
    return float((actual != expected).sum() / (by_chance + 3))
