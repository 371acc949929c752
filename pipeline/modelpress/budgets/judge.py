"""How far compressed graphs stray from the float one, in a simulation that fits every target."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from modelpress.budgets.simulations import Simulations
from modelpress.errors import StageError
from modelpress.host.metrics import Metric
from modelpress.ir.graph import Graph
from modelpress.ir.types import Array
from modelpress.sources.samples import Batch, Split
from modelpress.sources.spread.error import Spread
from modelpress.sources.tally import Tally
from modelpress.sources.task_handler import TaskHandler
from modelpress.sources.user_metrics import Answers, MetricFunction

SPREAD = "spread_error"

REMEMBERED_BYTES = 128_000_000
"""Samples beyond this are read anew, so that memory does not grow with them, and their float
outputs are kept up to as much again. `spread_error` is measured on the samples within it."""

SPREAD_SAMPLES = 32
"""How many samples show how much the outputs vary. Any that the split lacks come from elsewhere."""

ENOUGH_TOKENS, MOST_TEXTS = 2048, 16

WIDEST_SCORES = 512
"""A decoder's distance and `spread_error` are measured on this many of its vocabulary's scores."""


def first_tokens(split: Split) -> Split:
    """Its first samples, as far as they are needed for statistics over tokens."""
    tokens, indices = 0, []
    for index in split.indices[:MOST_TEXTS]:
        if tokens < ENOUGH_TOKENS:
            inputs = split.samples.batch([index]).inputs
            tokens += max((array.size for array in inputs if array.dtype.kind == "i"), default=0)
            indices.append(index)
    return dataclasses.replace(split, indices=indices)


class Judgement(NamedTuple):
    """What a `Judge` found of one candidate."""

    distance: float
    """Relative to the float results, summed over all outputs and samples."""
    figures: dict[str, float]
    """The metrics that apply, by name."""
    standard_errors: dict[str, float]
    """Of those that are means over samples."""


class FloatRun(NamedTuple):
    batch: Batch
    source: list[Array]

    @property
    def inputs(self) -> list[Array]:
        return self.batch.inputs

    @property
    def filler(self) -> int:
        return self.batch.filler


class Judge:
    """Scores candidates against one float graph on one split, by the task's `fidelity` and more."""

    def __init__(
        self, graph: Graph, split: Split, others: Split, task: TaskHandler, device: Any = "cpu"
    ) -> None:
        """`others` fill up the samples that show how much the outputs vary."""
        self.graph = graph
        """The float graph."""
        self.split = split
        """The samples."""
        self.task = task
        """The model's."""
        self._simulations = Simulations(graph, task.decoding is not None, device)
        self._room = REMEMBERED_BYTES
        self.remembered = self._remember(split)
        """The first batches, each with the float graph's outputs."""
        taken = set(split.indices) if others.samples is split.samples else set()
        unseen = [index for index in others.indices if index not in taken]
        lacking = [] if task.decoding else unseen[: max(0, SPREAD_SAMPLES - len(split))]
        runs = [*self.remembered, *self._remember(dataclasses.replace(others, indices=lacking))]
        finite = [run._replace(source=self._compared(run.source, run.source)) for run in runs]
        self._sources = [run.source for run in finite]
        specs = task.inputs or [value.spec for value in graph.inputs]
        self._spread = Spread(graph, specs, finite, task.sets)
        self._covered = task.sets.positions(runs[0].source) if task.sets else ()
        self._later: dict[int, list[Array]] = {}
        self._later_room = REMEMBERED_BYTES

    def error(
        self,
        candidate: Graph,
        metrics: Sequence[Metric] = (),
        functions: Mapping[str, MetricFunction] | None = None,
        samples: int | None = None,
        same_merges: bool = False,
    ) -> Judgement:
        """Simulate it on the split, or on about so many `samples` of that.

        With `same_merges`, it merges the tokens that the float graph does, as no build would.
        """
        simulate, distance = self._simulations.of(candidate, same_merges), 0.0
        tally, answers, source = Tally([self.task.fidelity, *metrics]), Answers(), Answers()
        labelled = any(metric.needs_labels for metric in metrics)
        results: list[list[Array]] = []
        unshared = weight = count = 0.0
        for batch, expected in self._runs(samples or len(self.split)):
            actual = simulate(batch.inputs)
            finite, wanted = self._compared(actual, expected), self._compared(expected, expected)
            distance += sum(map(_distance, self._ordered(finite), self._ordered(wanted)))
            if self.task.sets:
                part, whole = self.task.sets.mismatch(finite, wanted)
                unshared, weight = unshared + part, weight + whole
                count += len(batch.inputs[0])
            if len(results) < len(self.remembered):
                results.append(finite)
            if functions:
                answers.add(batch, actual)
                source.add(batch, expected)
            with contextlib.suppress(StageError):  # An output's size may depend on the data.
                read = batch if labelled else batch._replace(labels=None)
                tally.add(self.task.rows(read, actual, expected))
        distance += count * unshared / (weight or 1.0)
        figures = tally.values() | {SPREAD: self._spread_error(results)}
        arguments = answers.arguments(source)
        figures |= {name: function(arguments) for name, function in (functions or {}).items()}
        return Judgement(distance, figures, tally.standard_errors())

    def _compared(self, outputs: Sequence[Array], source: Sequence[Array]) -> list[Array]:
        if self.task.decoding is not None:
            outputs, source = list(map(_thinned, outputs)), list(map(_thinned, source))
        return list(map(_finite, outputs, source))

    def _ordered(self, outputs: Sequence[Array]) -> list[Array]:
        """The outputs that are compared element by element."""
        return [array for position, array in enumerate(outputs) if position not in self._covered]

    def _shapes(self, outputs: Sequence[Array]) -> list[tuple[int, ...]]:
        return [array.shape for array in self._ordered(outputs)]

    def _spread_error(self, results: Sequence[list[Array]]) -> float:
        """Where sizes depend on the data, any rounding changes a few. Such batches are skipped."""
        comparable = {
            number: outputs
            for number, outputs in enumerate(results)
            if self._shapes(outputs) == self._shapes(self._sources[number])
        }
        is_few = 2 * len(comparable) <= len(results)
        return math.inf if is_few else self._spread.error(comparable).ratio

    def _remember(self, split: Split) -> list[FloatRun]:
        runs = []
        for batch in split.batches() if self._room > 0 else ():
            runs.append(run := FloatRun(batch, self._simulations.exact(batch.inputs)))
            self._room -= sum(array.nbytes for array in (*run.inputs, *run.source))
            if self._room <= 0:
                break
        return runs

    def _runs(self, samples: int) -> Iterator[FloatRun]:
        done = 0
        for run in self.remembered:
            if done < samples:
                yield run
                done += len(run.batch.raw or run.inputs[0]) - run.filler  # A text may fill rows.
        rest = dataclasses.replace(self.split, indices=self.split.indices[done:samples])
        is_whole = samples >= len(self.split)  # With fewer samples, the last batch may be another.
        for number, batch in enumerate(rest.batches()):
            source = self._later.get(number) if is_whole else None
            if source is None:
                source = self._simulations.exact(batch.inputs)
                if is_whole and self._later_room > 0:
                    self._later[number] = source
                    self._later_room -= sum(array.nbytes for array in source)
            yield FloatRun(batch, source)


def _thinned(array: Array) -> Array:
    return array[..., :: array.shape[-1] // WIDEST_SCORES + 1].copy() if array.ndim else array


def _finite(array: Array, source: Array) -> Array:
    """With zeros wherever the float graph itself gives NaN or infinity."""
    is_comparable = source.dtype.kind == "f" and array.shape == source.shape
    if not is_comparable or (known := np.isfinite(source)).all():
        return array
    return np.where(known, array, 0)


def _distance(actual: Array, expected: Array) -> float:
    """Not squared: else the one sample nearest to a decision boundary would decide alone."""
    if expected.dtype.kind != "f" or actual.shape != expected.shape or not expected.size:
        return 0.0
    rows = len(expected) if expected.ndim else 1
    errors, sizes = (
        np.linalg.norm(array.reshape(rows, -1).astype(np.float64), axis=1)
        for array in (actual - expected, expected)
    )
    return float(errors.sum() / (sizes.mean() or 1.0))
