"""Passes over the samples in float, and what they show. A run's stages share the results."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

from modelpress.api import Array, Context, Graph, Inference, Split, Value, arrays_digest
from modelpress_plugins.compression.quantize.channels import find_groups
from modelpress_plugins.compression.quantize.covariances import add_input, covariances_for
from modelpress_plugins.compression.quantize.layers import weights_named
from modelpress_plugins.compression.quantize.ranges import Histogram, is_calibrated, widen_range
from modelpress_plugins.compression.quantize.rounding import Feedback, feedback_of
from modelpress_plugins.compression.quantize.smoothing import ChannelRanges


class Ranges(NamedTuple):
    """By the values' names."""

    whole: Mapping[str, tuple[float, float] | None]
    by_channel: Mapping[str, Array]
    has_rows: Mapping[str, bool]


class Statistics(NamedTuple):
    """By the values' names."""

    feedbacks: Mapping[str, Feedback | None]
    """For compensated rounding."""
    histograms: Mapping[str, Histogram]


class Calibration:
    def __init__(self, context: Context, device: Any) -> None:
        self._context, self._device = context, device

    def widen_ranges(self, graph: Graph, split: Split, smoothed: set[str]) -> Ranges:
        """Make the ranges hold these samples. The inputs of `smoothed` get channels' ranges too."""

        def measure() -> Ranges:
            channels, has_rows = ChannelRanges(find_groups(graph, smoothed)), dict[str, bool]()

            def add(value: Value, array: Array) -> None:
                has_rows[value.name] = has_rows.get(value.name, False) or array.size > 0
                widen_range(value, array, channels.widen(value, array))

            self._observe(graph, split, "calibrating", add)
            return Ranges({v.name: v.range for v in _values(graph)}, channels.by_name, has_rows)

        found = self._context.shared.get(self._key(graph, split, frozenset(smoothed)), measure)
        for value in _values(graph):
            value.range = found.whole[value.name]
        return found

    def statistics(self, graph: Graph, split: Split, weights: set[str], counts: bool) -> Statistics:
        """Of these weights' inputs and, if it `counts`, of every inner value."""

        def measure() -> Statistics:
            covariances = covariances_for(weights_named(graph, weights), self._device)
            histograms: dict[str, Histogram] = {}

            def add(value: Value, array: Array) -> None:
                add_input(covariances, value, array)
                is_inner = value.producer is not None and value not in graph.outputs
                if counts and is_inner and value.range and any(value.range):
                    if value.name not in histograms:
                        histograms[value.name] = Histogram(*value.range, split.batch_count())
                    histograms[value.name].add(array)

            if covariances or counts:
                self._observe(graph, split, "gathering statistics", add)
            each = self._context.track(covariances, "factoring", len(covariances))
            return Statistics(
                {x.name: feedback_of(covariances[x].take()) for x in each}, histograms
            )

        key = self._key(graph, split, (frozenset(weights), counts))
        return self._context.shared.get(key, measure)

    def _key(self, graph: Graph, split: Split, settings: Hashable) -> Hashable:
        weights = arrays_digest([v.data for v in graph.constants() if v.data is not None])
        ranges = tuple(value.range for value in _values(graph))
        samples = _Same(split.samples), tuple(split.indices), split.fixed_batch
        return __name__, str(graph), weights, ranges, samples, str(self._device), settings

    def _observe(
        self, graph: Graph, split: Split, doing: str, observe: Callable[[Value, Array], None]
    ) -> None:
        def show(value: Value, array: Array) -> None:
            if is_calibrated(value):
                observe(value, array)

        run = Inference(graph, self._device)
        for batch in self._context.track(split.batches(), doing, split.batch_count()):
            run(batch.inputs, show)


class _Same:
    """Equal only for one and the same object, which need not be hashable."""

    def __init__(self, item: object) -> None:
        self._item = item

    def __hash__(self) -> int:
        return id(self._item)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other._item is self._item


def _values(graph: Graph) -> list[Value]:
    return [*graph.inputs, *(value for node in graph.nodes for value in node.outputs)]
