"""What the source and the builds write when left to themselves: its metrics, and examples."""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from modelpress.api import (
    AbstractModel,
    Array,
    Batch,
    Context,
    Rows,
    SourceRunner,
    Split,
    StageError,
    Tally,
    TaskHandler,
    Worker,
    example_of,
)


class _Pair(NamedTuple):
    shown: Any
    source: Any
    build: Any


class GeneratedResults:
    """Every sample is generated if a metric needs that, and else only those to be shown."""

    def __init__(self, task: TaskHandler, model: AbstractModel, split: Split, count: int) -> None:
        self._task, self._model, self._split, self._count = task, model, split, count
        metrics = [task.metrics[name] for name in task.result_metrics if name in task.metrics]
        self._has_metrics = bool(metrics)
        self._ranked_by = next((m for m in metrics if not m.needs_labels), task.fidelity)
        self.source = Tally(metrics)
        self.builds: dict[str, Tally] = defaultdict(functools.partial(Tally, metrics))
        self._figures: dict[str, dict[int, float]] = defaultdict(dict)
        self._differing: dict[str, dict[int, _Pair]] = defaultdict(dict)

    def note(self, id: str, indices: Sequence[int], rows: Rows | None, tally: Tally) -> None:
        """Keep each sample's figure, by which the examples are chosen, if these rows give it."""
        if rows is not None and self._count:
            figures = tally.by_sample(self._ranked_by.name, rows)
            self._figures[id] |= {indices[position]: x for position, x in figures.items()}

    def run(self, workers: Mapping[str, Worker], context: Context) -> dict[str, str]:
        """Returns the errors of the builds that failed."""
        task, source, errors = self._task, SourceRunner(self._model), {}
        every = self._split.indices if self._has_metrics else None
        wanted = {id: set(every or self._worst(id)) for id in workers}
        indices = sorted(set().union(*wanted.values()))
        batches = dataclasses.replace(self._split, indices=indices, fixed_batch=None).batches(1)
        for index, batch in context.track(
            zip(indices, batches, strict=True), "generating", len(indices)
        ):
            if batch.raw is None:
                break
            shown, expected = task.shown_result(source, batch.raw[0])
            self.source.add(_rows(batch, expected, expected))
            for id in [id for id in workers if index in wanted[id] and id not in errors]:
                workers[id].resume()
                try:
                    _, actual = workers[id].call("shown_result", batch.raw[0])
                except StageError as error:
                    errors[id] = str(error)
                    continue
                workers[id].pause()
                self.builds[id].add(rows := _rows(batch, actual, expected))
                self.note(id, [index], rows, self.builds[id])
                if actual != expected:
                    self._differing[id][index] = _Pair(shown, expected, actual)
        return errors

    def examples(self, id: str) -> Iterator[tuple[Any, Any]]:
        """Of the worst samples, those whose results differ."""
        for index in filter(self._differing[id].__contains__, self._worst(id)):
            shown, *results = self._differing[id][index]
            sample, example = example_of(shown, index, (results[0], results[1]))
            example.metric, example.figure = self._ranked_by.name, self._figures[id][index]
            yield sample, example

    def _worst(self, id: str) -> list[int]:
        figures, metric = self._figures[id], self._ranked_by
        return sorted(figures, key=lambda index: -metric.worsening(0, figures[index]))[
            : self._count
        ]


def _rows(batch: Batch, result: Any, source: Any) -> Rows:
    return Rows(_boxed(result), _boxed(source), batch.labels, np.zeros(1, int))


def _boxed(result: Any) -> Array:
    array = np.empty(1, object)
    array[0] = result
    return array
