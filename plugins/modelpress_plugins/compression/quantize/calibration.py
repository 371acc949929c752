"""Passes over the samples in float, and what they show. A run's stages share the results."""

from collections.abc import Callable, Hashable, Mapping, Set
from functools import partial
from typing import Any, NamedTuple

from modelpress.api import Array, Context, Graph, Inference, Split, Value, arrays_digest
from modelpress_plugins.compression.quantize.channels import find_groups
from modelpress_plugins.compression.quantize.covariances import (
    Covariance,
    add_input,
    covariances_for,
)
from modelpress_plugins.compression.quantize.layers import weights_named
from modelpress_plugins.compression.quantize.ranges import Histogram, is_calibrated, widen_range
from modelpress_plugins.compression.quantize.rounding import Feedback, feedback_of
from modelpress_plugins.compression.quantize.smoothing import ChannelRanges


class Ranges(NamedTuple):
    """By the values' names."""

    whole: Mapping[str, tuple[float, float] | None]
    by_channel: Mapping[str, Array]
    has_rows: Mapping[str, bool]


class Calibration:
    def __init__(self, context: Context, device: Any) -> None:
        self._context, self._device = context, device
        self._gathered: tuple[Graph, Split, dict[Value, Covariance]] | None = None

    def widen_ranges(
        self,
        graph: Graph,
        split: Split,
        smoothed: Set[str] = frozenset(),
        compensated: Set[str] = frozenset(),
    ) -> Ranges:
        """Make the ranges hold these samples. The inputs of `smoothed` get channels' ranges too.

        On the way it gathers what `feedbacks` will need for the weights that are `compensated`.
        """

        def measure() -> Ranges:
            channels, has_rows = ChannelRanges(find_groups(graph, smoothed)), dict[str, bool]()
            covariances = covariances_for(weights_named(graph, compensated), self._device)
            self._gathered = (graph, split, covariances) if covariances else None

            def add(value: Value, array: Array) -> None:
                has_rows[value.name] = has_rows.get(value.name, False) or array.size > 0
                widen_range(value, array, channels.widen(value, array))
                add_input(covariances, value, array)

            self._observe(graph, split, "calibrating", add)
            return Ranges({v.name: v.range for v in _values(graph)}, channels.by_name, has_rows)

        found = self._context.shared.get(self._key(graph, split, frozenset(smoothed)), measure)
        for value in _values(graph):
            value.range = found.whole[value.name]
        return found

    def feedbacks(
        self, graph: Graph, split: Split, weights: Set[str], divisors: Mapping[str, Array]
    ) -> Mapping[str, Feedback | None]:
        """For compensated rounding, by weight, once its inputs are divided by its `divisors`."""
        gathered, self._gathered = self._gathered, None
        covariances = gathered[2] if gathered and gathered[:2] == (graph, split) else {}
        del gathered

        def measure() -> dict[str, Feedback | None]:
            if not covariances:
                covariances.update(covariances_for(weights_named(graph, weights), self._device))
                self._observe(
                    graph, split, "gathering covariances", partial(add_input, covariances)
                )
            wanted = [weight for weight in covariances if weight.name in weights]
            return {
                weight.name: feedback_of(covariances[weight].take(divisors.get(weight.name)))
                for weight in self._context.track(wanted, "factoring", len(wanted))
            }

        settings = frozenset(weights), tuple(divisors), arrays_digest(list(divisors.values()))
        return self._context.shared.get(self._key(graph, split, settings), measure)

    def histograms(self, graph: Graph, split: Split) -> Mapping[str, Histogram]:
        """Of every inner value, by name."""

        def measure() -> dict[str, Histogram]:
            found = {
                value.name: Histogram(*value.range, split.batch_count())
                for value in _values(graph)
                if value.producer and value not in graph.outputs
                if value.range and any(value.range)
            }

            def add(value: Value, array: Array) -> None:
                if value.name in found:
                    found[value.name].add(array)

            self._observe(graph, split, "gathering histograms", add)
            return found

        return self._context.shared.get(self._key(graph, split, "histograms"), measure)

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
