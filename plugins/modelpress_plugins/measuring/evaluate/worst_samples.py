"""Keeping the few samples on which a build departs most from its source."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from modelpress.api import (
    Array,
    Batch,
    InputError,
    Metric,
    Rows,
    Tally,
    TaskHandler,
    describe,
    example_of,
)

HELD_BYTES = 32_000_000
"""Most samples are displaced by worse ones, so decoding waits until this much is held."""
NEGLIGIBLE = 0.01
"""The share of the fidelity's budget within which a sample counts as unchanged."""


@dataclass(frozen=True, eq=False)
class Answered:
    """A batch with both sides' outputs, and the task's rows of them."""

    batch: Batch
    indices: Sequence[int]
    """Each sample's position in the data source."""
    outputs: Sequence[Array]
    source: Sequence[Array]
    rows: Rows | None = None

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (*self.batch.inputs, *self.outputs, *self.source))


@dataclass(eq=False)
class _Candidate:
    badness: tuple[float, float]
    figure: float
    position: int
    answered: Answered | None
    """Until it is decoded."""
    shown: Any = None


class WorstSamples:
    """Ranked by the task's fidelity, and where that ranks none by the outputs' difference."""

    def __init__(
        self, task: TaskHandler, count: int, decodes: bool, warn: Callable[[str], None]
    ) -> None:
        self._task, self._count, self._decodes, self._warn = task, count, decodes, warn
        self._by_fidelity: list[_Candidate] = []
        self._by_difference: list[_Candidate] = []
        self._has_fidelity = False
        self.departs = False
        """Whether any batch has differed by more than rounding."""

    def add(self, answered: Answered, tally: Tally) -> None:
        if _is_exact(answered.outputs, answered.source):
            return
        self.departs = True
        if not self._count:
            return
        fidelity, rows, differences = (
            self._task.fidelity,
            answered.rows,
            self._differences(answered),
        )
        figures = {} if rows is None else tally.by_sample(fidelity.name, rows)
        # One that counts matches, as of boxes, may be perfect on every sample and rank none.
        self._has_fidelity |= any(figure != fidelity.perfect for figure in figures.values())
        for position in range(len(answered.indices)):
            if (difference := differences.get(position, 0.0)) > 0:
                candidate = _Candidate((difference, 0), difference, position, answered)
                self._by_difference.append(candidate)
            if position in figures and (loss := _loss(fidelity, figures[position])) > 0:
                candidate = _Candidate((loss, difference), figures[position], position, answered)
                self._by_fidelity.append(candidate)
        for ranking in (self._by_fidelity, self._by_difference):
            ranking.sort(key=lambda candidate: candidate.badness, reverse=True)
            del ranking[self._count :]
        held = {x.answered for x in (*self._by_fidelity, *self._by_difference) if x.answered}
        if sum(each.nbytes for each in held) > HELD_BYTES:
            self._decode(self._by_fidelity, self._decodes)
            # Once the fidelity has a figure, the other ranking is seldom the one that is shown.
            self._decode(self._by_difference, self._decodes and not self._has_fidelity)

    def examples(self, by_fidelity: bool, with_results: bool) -> list[tuple[Any, Any]]:
        """Each sample with its example, the worst first."""
        by_fidelity &= self._has_fidelity
        ranking = self._by_fidelity if by_fidelity else self._by_difference
        self._decode(ranking, self._decodes and with_results)
        for candidate in ranking:
            sample, example = candidate.shown
            example = example if with_results else type(example)()
            example.metric = self._task.fidelity.name if by_fidelity else None
            example.figure = candidate.figure
            candidate.shown = sample, example
        return [candidate.shown for candidate in ranking]

    def _decode(self, ranking: Sequence[_Candidate], with_results: bool) -> None:
        for answered in dict.fromkeys(x.answered for x in ranking if x.answered):
            results = self._results(answered) if with_results else []
            batch = answered.batch
            for candidate in [x for x in ranking if x.answered is answered]:
                position, candidate.answered = candidate.position, None
                candidate.shown = example_of(
                    None if batch.raw is None else batch.raw[position],
                    answered.indices[position],
                    results[position] if position < len(results) else None,
                    self._task.labels,
                    _class_of(self._task, batch, position),
                )

    def _results(self, answered: Answered) -> list[tuple[Any, Any]]:
        """The whole batch is decoded, since a task may need it to undo padding or windows."""
        batch = answered.batch
        raw = [None] * len(batch.inputs[0]) if batch.raw is None else batch.raw
        try:
            with warnings.catch_warnings(
                action="ignore"
            ):  # They are meant for callers of `predict`.
                sides = [self._task.decode(x, raw) for x in (answered.source, answered.outputs)]
            return list(zip(*sides, strict=True))
        except Exception as error:  # noqa: BLE001 - a plugin's code, and the figures stand without it
            if batch.raw is None:
                return _masks_in(answered.rows)
            if not isinstance(error, InputError):
                self._warn(
                    f"the report shows samples without their results: the task "
                    f"'{self._task.task.name}' cannot decode them ({describe(error)})."
                )
            return []

    def _differences(self, answered: Answered) -> Mapping[int, float]:
        """The largest of each sample. The task's rows are preferred, as they have no padding."""
        rows, sets = answered.rows, self._task.sets
        if sets and len(answered.batch.inputs[0]) == 1:
            unshared, whole = sets.mismatch(answered.outputs, answered.source)
            return {0: unshared / whole} if unshared > NEGLIGIBLE**2 * whole else {}
        if rows is not None and _are_comparable(rows.output, rows.source, len(rows.samples)):
            actual, wanted, samples = rows.output, rows.source, rows.samples
        elif len(answered.outputs) == len(answered.source):
            samples = np.arange(len(answered.indices) + answered.batch.filler)
            actual, wanted = (x[self._task.output] for x in (answered.outputs, answered.source))
            if not _are_comparable(actual, wanted, len(samples)):
                return {}
        else:
            return {}
        gaps = np.subtract(actual, wanted, dtype=np.result_type(actual, wanted, np.float32))
        largest = np.zeros(samples.max() + 1, gaps.dtype)
        np.maximum.at(largest, samples, np.abs(gaps, out=gaps).reshape(len(samples), -1).max(1))
        return {position: float(gap) for position, gap in enumerate(largest) if np.isfinite(gap)}


def _is_exact(outputs: Sequence[Array], source: Sequence[Array]) -> bool:
    """Whether the outputs differ by no more than float32's rounding explains."""
    return len(outputs) == len(source) and all(map(_is_close, outputs, source))


def _is_close(actual: Array, wanted: Array) -> bool:
    if actual.shape != wanted.shape or wanted.dtype.kind != "f":
        return np.array_equal(actual, wanted)
    step = wanted.size // 1000 | 1
    some = wanted.ravel()[::step]
    sizes = np.abs(some, dtype=np.float64)
    sizes = sizes[(sizes > 0) & (sizes < 1e9)]  # Larger ones are masked scores.
    noise = 1e-3 * float(np.median(sizes)) if sizes.size else 0.0
    parts = (actual.ravel()[::step], some), (actual, wanted)  # Most that differ do so in a few.
    return all(np.allclose(*pair, rtol=1e-4, atol=noise) for pair in parts)


def _loss(fidelity: Metric, figure: float) -> float:
    """How far beyond a negligible change a sample's figure lies."""
    perfect = fidelity.perfect or 0.0
    allowed = next((x for x in (fidelity.budget, fidelity.limit) if x is not None), perfect)
    return fidelity.worsening(perfect, figure) - NEGLIGIBLE * fidelity.worsening(perfect, allowed)


def _are_comparable(actual: Any, wanted: Any, rows: int) -> bool:
    return all(
        isinstance(x, np.ndarray) and x.dtype.kind in "fiub" and x.size and x.shape[:1] == (rows,)
        for x in (actual, wanted)
    ) and (actual.shape == wanted.shape)


def _masks_in(rows: Rows | None) -> list[tuple[Any, Any]]:
    """Without photos a task may not decode, and yet its rows may be a mask for each sample."""
    if rows is None or not np.array_equal(rows.samples, np.arange(len(rows.samples))):
        return []
    if not all(isinstance(side, np.ndarray) for side in (rows.source, rows.output)):
        return []
    first = rows.source[0] if rows.source.ndim and len(rows.source) else None
    is_mask = isinstance(first, np.ndarray) and first.ndim == 2 and first.dtype.kind in "iub"
    return list(zip(rows.source, rows.output, strict=False)) if is_mask else []


def _class_of(task: TaskHandler, batch: Batch, position: int) -> int | None:
    labels = batch.labels
    if task.task.label != "class" or labels is None or labels.dtype.kind not in "iub":
        return None
    return int(labels[position]) if labels.ndim == 1 and position < len(labels) else None
