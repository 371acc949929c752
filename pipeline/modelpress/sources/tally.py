"""Running totals of metrics, so that memory does not grow with the outputs."""

import contextlib
import math
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from modelpress.errors import InputError, describe
from modelpress.host.metrics import Metric, drop_of
from modelpress.host.registry import implementation
from modelpress.ir.types import Array

_MOST_CLASSES = 1_000_000
"""Larger labels are no class indices."""


@dataclass(frozen=True)
class Rows:
    """One batch as the task reads it, which is what a metric is given. It must not be written to.

    A row is a sample or, in a map or a sequence, a position. Padding is left out.
    """

    output: Any
    """The build's answers: for a classifier, scores of the shape [row, class]."""
    source: Any
    """The source's, in the same form."""
    labels: Array | None
    """One for each row."""
    samples: Array
    """For each row, the position of its sample in the batch."""


class Tally:
    """One build's metrics over the batches so far, with the drops of those that need labels."""

    def __init__(self, metrics: Iterable[Metric]) -> None:
        self._accumulators: dict[str, tuple[Metric, Any]] = {}
        for metric in metrics:
            with _naming_on_error(metric):
                measure = implementation(str(metric.measure))
                is_mean = not isinstance(measure, type)
                accumulator = _Mean(measure, metric.needs_labels) if is_mean else measure()
                self._accumulators[metric.name] = metric, accumulator
                if metric.needs_labels:
                    drop = _mean_drop(metric, measure) if is_mean else _Drop(metric, measure)
                    self._accumulators[drop_of(metric).name] = metric, drop
        self._counted: set[str] = set()

    def add(self, rows: Rows | None) -> None:
        """Count a batch. None is a batch with nothing to count."""
        if rows is None:
            return
        if not isinstance(rows, Rows):
            raise InputError(
                f"the task's `rows` gave a {type(rows).__name__}. Make it return `Rows` or None."
            )
        rows = _read_only(rows)
        for name, (metric, accumulator) in self._accumulators.items():
            if rows.labels is not None or not metric.needs_labels:
                with _naming_on_error(metric):
                    accumulator.add(rows)
                self._counted.add(name)

    def values(self) -> dict[str, float]:
        """By name, without the metrics that applied to no batch."""
        values = {}
        for name, (metric, accumulator) in self._accumulators.items():
            with _naming_on_error(metric):
                if name in self._counted and (value := accumulator.value()) is not None:
                    if np.size(value) != 1:
                        raise InputError(
                            f"`value` gave the shape {list(np.shape(value))}. "
                            "Make it return one number."
                        )
                    values[name] = float(value)
        return values

    def standard_errors(self) -> dict[str, float]:
        """Of the metrics that are means over more than one sample."""
        means = {name: a for name, (_, a) in self._accumulators.items() if isinstance(a, _Mean)}
        return {name: e for name, mean in means.items() if (e := mean.standard_error()) is not None}

    def by_sample(self, name: str, rows: Rows) -> dict[int, float]:
        """A metric of each sample alone, by position, where it has one. Nothing is counted."""
        if name not in self._accumulators:
            return {}
        metric, accumulator = self._accumulators[name]
        if isinstance(accumulator, _Mean):
            with _naming_on_error(metric):
                return _finite(accumulator.by_sample(_read_only(rows)))
        return _finite(_measured_alone(type(accumulator), rows, lambda alone: alone.value()))

    def knows_classes(self, metric: Metric, by_label: bool) -> bool:
        """Whether `by_class` has figures of it so far. `by_label` says that labels are classes."""
        _, accumulator = self._accumulators.get(metric.name, (None, None))
        if isinstance(accumulator, _Mean):
            return by_label and bool(accumulator.by_class())
        return hasattr(accumulator, "by_class")

    def by_class(self, name: str) -> dict[str | int, float]:
        """By class index or name: an accumulator's own `by_class()`, or a mean for each label."""
        metric, accumulator = self._accumulators[name]
        if name not in self._counted or not hasattr(accumulator, "by_class"):
            return {}
        with _naming_on_error(metric):
            return _finite(accumulator.by_class())

    def samples_by_class(self, name: str, rows: Rows) -> Counter[str | int]:
        """For each class, how many of these samples count towards its figure in `by_class`."""
        _, accumulator = self._accumulators[name]
        if not isinstance(accumulator, _Mean):
            found = _measured_alone(type(accumulator), rows, lambda x: _finite(x.by_class()))
            return Counter(key for classes in found.values() for key in classes)
        if (labels := _class_labels(rows)) is None:
            return Counter()
        pairs = np.unique(rows.samples.astype(np.int64) * _MOST_CLASSES + labels)
        return Counter((pairs % _MOST_CLASSES).tolist())


def _measured_alone(accumulator: type, rows: Rows, read: Callable[[Any], Any]) -> dict[int, Any]:
    """What `read` finds in a new accumulator for each sample, by the sample's position."""
    found, parts = {}, {field.name: getattr(rows, field.name) for field in fields(rows)}
    for position in np.flatnonzero(np.bincount(rows.samples)).tolist():
        own = rows.samples == position
        # A correlation or a ranking need not be defined on one sample. Any other fault of the
        # metric shows when the whole batch is counted.
        with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
            sliced = {name: part[own] for name, part in parts.items() if part is not None}
            sliced["samples"] = np.zeros_like(sliced["samples"])
            alone = accumulator()
            alone.add(_read_only(replace(rows, **sliced)))
            found[position] = read(alone)
    return found


def _finite(figures: Mapping[Any, Any]) -> dict[Any, float]:
    numbers = {key: x for key, x in figures.items() if x is not None and np.size(x) == 1}
    return {key: float(np.ravel(x)[0]) for key, x in numbers.items() if np.isfinite(x)}


def _class_labels(rows: Rows) -> Array | None:
    labels = rows.labels
    if not isinstance(labels, np.ndarray) or labels.dtype.kind not in "iub":
        return None
    if labels.shape != rows.samples.shape or not labels.size:
        return None
    return labels.astype(np.int64) if 0 <= labels.min() <= labels.max() < _MOST_CLASSES else None


def _read_only(rows: Rows) -> Rows:
    """All metrics share a batch, so one that wrote to it would falsify the others."""
    parts = {field.name: getattr(rows, field.name) for field in fields(rows)}
    views: dict[str, Any] = {n: a.view() for n, a in parts.items() if isinstance(a, np.ndarray)}
    for view in views.values():
        view.flags.writeable = False
    return replace(rows, **views)


class _Mean:
    def __init__(self, function: Callable[[Rows], Any], by_label: bool = False) -> None:
        self._function, self._by_label = function, by_label
        self._class_sums: dict[int, float] = {}
        self._class_rows: Counter[int] = Counter()
        self._sums: list[Array] = []
        self._rows: list[Array] = []

    def add(self, rows: Rows) -> None:
        if (figures := self._function(rows)) is None:
            return
        if np.shape(figures) != rows.samples.shape:
            raise InputError(
                f"it gave the shape {list(np.shape(figures))} for {len(rows.samples)} rows. "
                "Make it return one number for each row."
            )
        self._sums.append(np.bincount(rows.samples, figures))
        self._rows.append(np.bincount(rows.samples))
        if self._by_label and (labels := _class_labels(rows)) is not None:
            sums, counts = np.bincount(labels, figures), np.bincount(labels)
            for label in np.flatnonzero(counts).tolist():
                self._class_sums[label] = self._class_sums.get(label, 0.0) + sums[label]
                self._class_rows[label] += counts[label]

    def by_class(self) -> dict[int, float]:
        return {label: total / self._class_rows[label] for label, total in self._class_sums.items()}

    def by_sample(self, rows: Rows) -> dict[int, float]:
        if (figures := self._function(rows)) is None:
            return {}
        sums, counts = np.bincount(rows.samples, figures), np.bincount(rows.samples)
        return {i: sums[i] / counts[i] for i in np.flatnonzero(counts).tolist()}

    def value(self) -> float | None:
        if not self._sums:
            return None
        return float(np.concatenate(self._sums).sum() / np.concatenate(self._rows).sum())

    def standard_error(self) -> float | None:
        """Between samples, since the positions of one sample err together."""
        if (mean := self.value()) is None:
            return None
        sums, rows = np.concatenate(self._sums), np.concatenate(self._rows)
        if (count := np.count_nonzero(rows)) < 2:
            return None
        squares = np.square(sums - mean * rows).sum()
        return math.sqrt(squares * count / (count - 1)) / float(rows.sum())


def _mean_drop(metric: Metric, function: Callable[[Rows], Any]) -> _Mean:
    """The mean of paired differences, whose standard error is far below that of either side."""

    def differences(rows: Rows) -> Any:
        sides = function(replace(rows, output=rows.source)), function(rows)
        if any(side is None for side in sides):
            return None
        before: Any = np.asarray(sides[0], np.float64)
        return metric.worsening(before, sides[1])

    return _Mean(differences)


class _Drop:
    def __init__(self, metric: Metric, accumulator: type) -> None:
        self._metric, self._source, self._build = metric, accumulator(), accumulator()

    def add(self, rows: Rows) -> None:
        self._source.add(replace(rows, output=rows.source))
        self._build.add(rows)

    def value(self) -> float | None:
        before, after = self._source.value(), self._build.value()
        return None if before is None or after is None else self._metric.worsening(before, after)


@contextlib.contextmanager
def _naming_on_error(metric: Metric) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # A plugin's code may raise anything.
        cause = f"the metric '{metric.name}' ({metric.measure}) failed: {describe(error)}"
        raise InputError(cause) from error
