"""The `quantize` stage: ranges on the values, and integers beside the weights.

It starts from min-max ranges and the nearest integers. Each refinement stays only if it lowers
the end-to-end error on samples that took no part in it.
"""

import dataclasses
import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from modelpress.api import Array, Batch, Context, Graph, GridSpec, InputError, Split, Value, execute
from modelpress_plugins.compression.quantize import QuantizeOptions
from modelpress_plugins.compression.quantize.budget import check_budget, meet_budget
from modelpress_plugins.compression.quantize.channels import find_groups
from modelpress_plugins.compression.quantize.covariances import (
    Covariance,
    add_input,
    covariances_for,
)
from modelpress_plugins.compression.quantize.duplicate_samples import all_alike
from modelpress_plugins.compression.quantize.layers import select_layers, weights_named
from modelpress_plugins.compression.quantize.ranges import Histogram, is_calibrated, widen_range
from modelpress_plugins.compression.quantize.rounding import (
    round_compensated,
    round_in_groups,
    round_nearest,
)
from modelpress_plugins.compression.quantize.simulation import Error, Judge
from modelpress_plugins.compression.quantize.smoothing import ChannelRanges, smoothed

log = logging.getLogger(__name__)

HELD_OUT_SHARE = 5
"""One calibration sample in this many is held out, or one in two if a budget is judged on them."""

ALPHAS = (0.5, 0.8)
"""The second is for the far larger outliers of transformers, and is tried only on those."""

CLIPPING_MUST_LEAVE = 0.8
"""At most this share of the error, to be chosen unasked. It helps most samples a little and hurts
rare ones much, and few of those are held out."""


def run(graph: Graph, options: QuantizeOptions, context: Context) -> Graph:
    if graph.scheme is not None:
        raise InputError("its graph is already quantized. Name a float one with `from`.")
    if options.scheme.static and all_alike(context.splits["calibration"]):
        context.warn(
            "the calibration samples are all alike, so the ranges will fit no other input. "
            "Calibrate on a hundred or so real, varied samples."
        )
    tuning = context.splits.get("tuning")
    share = 2 if options.has_budget and tuning is None else HELD_OUT_SHARE
    fitting, held_out = _hold_out(context.splits["calibration"], share)
    if options.has_budget:
        check_budget(graph, tuning or held_out, options, context)
    graph = _Refinement(graph, options, context, fitting, held_out).result()
    return meet_budget(graph, tuning or held_out, options, context) if options.has_budget else graph


def _hold_out(split: Split, share: int) -> tuple[Split, Split]:
    indices = list(split.indices)
    held_out = indices[share - 1 :: share]
    del indices[share - 1 :: share]
    return dataclasses.replace(split, indices=indices), dataclasses.replace(split, indices=held_out)


class _Refinement:
    def __init__(
        self,
        graph: Graph,
        options: QuantizeOptions,
        context: Context,
        fitting: Split,
        held_out: Split,
    ) -> None:
        self.options, self.context = options, context
        self.fitting, self.held_out = fitting, held_out
        self.weights = select_layers(graph, options)
        graph.scheme = self.scheme = options.adjusted_scheme
        self.pair_safe = self.scheme.saturates and options.portable
        graph.portable = options.portable or not self.scheme.saturates
        self.exact = self.best = graph
        self.judge = Judge(graph, context.task)
        self.error: Error | None = None

    def result(self) -> Graph:
        options, can_judge = self.options, len(self.held_out) > 0
        smooths = can_judge and options.smoothing and self.scheme.activations
        channels = ChannelRanges(find_groups(self.exact, self.weights) if smooths else [])
        if self.scheme.activations:
            self.observe(self.fitting, "calibrating", widen_range, channels.add)
        self.best = self.rounded_to_nearest(self.exact.copy())
        if channels.by_name:
            self.try_smoothing(channels.by_name)
        if can_judge:
            covariances, histograms = self.statistics()
            self.try_compensation(covariances)
            if self.try_ranges(histograms):
                return self.best
        if options.scheme.static:  # Min-max has nothing to be judged on, so all samples count.
            self.observe(self.held_out, "calibrating", widen_range)
        return self.best

    def try_smoothing(self, channels: Mapping[str, Array]) -> None:
        usual = ALPHAS if any(node.op == "layer_norm" for node in self.exact.nodes) else ALPHAS[:1]
        alphas = usual if self.options.smoothing is True else (self.options.smoothing,)
        candidates = {
            alpha: self.rounded_to_nearest(smoothed(self.exact, self.weights, channels, alpha))
            for alpha in alphas
        }
        self.choose("smoothing", "none", candidates)

    def statistics(self) -> tuple[dict[Value, Covariance], dict[str, Histogram]]:
        options, histograms = self.options, {}
        weights = weights_named(self.best, self.weights)
        covariances = covariances_for(weights if options.rounding == "compensated" else [])

        def count(value: Value, array: Array) -> None:
            is_inner = value.producer is not None and value not in self.best.outputs
            if is_inner and value.range and any(value.range):
                if value.name not in histograms:
                    histograms[value.name] = Histogram(*value.range)
                histograms[value.name].add(array)

        observers = [count] if options.scheme.static and options.ranges != "minmax" else []
        if covariances or observers:
            observers.append(lambda value, array: add_input(covariances, value, array))
            self.observe(self.fitting, "gathering statistics", *observers)
        return covariances, histograms

    def try_compensation(self, covariances: Mapping[Value, Covariance]) -> None:
        if not covariances:
            return
        candidate = self.best.copy()
        twins = {value.name: value for value in candidate.constants()}
        for weight in self.context.track(covariances, "rounding", len(covariances)):
            assert weight.data is not None and weight.quantized is not None
            twins[weight.name].quantized = round_compensated(
                weight.data, weight.quantized, covariances[weight].take(), self.pair_safe
            )
        self.choose("rounding", "nearest", {"compensated": candidate})

    def try_ranges(self, histograms: Mapping[str, Histogram]) -> bool:
        if not histograms or (spec := self.scheme.activations) is None:
            return False
        levels, unsigned = 2**spec.bits, not spec.symmetric
        methods: dict[str, Callable[[Histogram], tuple[float, float]]] = {
            "percentile": lambda histogram: histogram.percentile(self.options.percentile),
            "entropy": lambda h: h.entropy(levels if unsigned and h.low >= 0 else levels // 2),
        }
        candidates = {
            name: self.best.copy() for name in methods if self.options.ranges in (name, "best")
        }
        for name, candidate in candidates.items():
            for value in (value for node in candidate.nodes for value in node.outputs):
                if value.name in histograms:
                    value.range = methods[name](histograms[value.name])
        share = CLIPPING_MUST_LEAVE if self.options.ranges == "best" else 1.0

        def convinces(new: Error, old: Error) -> bool:
            return new.distance < share * old.distance and new.infidelity <= share * old.infidelity

        changed = self.choose("ranges", "minmax", candidates, convinces)
        if not changed and self.options.ranges != "best":
            self.context.warn(f"{self.options.ranges} ranges proved no closer, so min-max stays.")
        return changed

    def choose(
        self,
        what: str,
        present: str,
        candidates: Mapping[Any, Graph],
        convinces: Callable[[Error, Error], bool] = lambda new, old: True,
    ) -> bool:
        """Take the closest candidate if it beats the best so far, and say which it was."""
        graphs = dict(candidates) if self.error else {present: self.best, **candidates}
        found = self.judge.errors(list(graphs.values()), self.batches(self.held_out, what))
        errors = {present: self.error or found[0], **dict(zip(graphs, found, strict=True))}
        log.debug("held-out error by %s: %s", what, errors)
        eligible = [name for name in candidates if convinces(errors[name], errors[present])]
        winner = min([present, *eligible], key=lambda name: errors[name].distance)
        self.best, self.error = graphs.get(winner, self.best), errors[winner]
        self.context.facts[what] = winner
        return winner != present

    def rounded_to_nearest(self, graph: Graph) -> Graph:
        spec = self.scheme.weights
        for weight in weights_named(graph, self.weights):
            assert weight.data is not None
            if spec == GridSpec():
                weight.quantized = round_nearest(weight.data, self.pair_safe)
            else:
                weight.quantized = round_in_groups(weight.data, spec)
        return graph

    def observe(self, split: Split, doing: str, *observers: Callable[[Value, Array], None]) -> None:
        """Show the observers each float value of the best graph so far, run in float."""

        def show(value: Value, array: Array) -> None:
            if is_calibrated(value):
                for observer in observers:
                    observer(value, array)

        for batch in self.batches(split, doing):
            execute(self.best, batch.inputs, observe=show)

    def batches(self, split: Split, doing: str) -> Iterator[Batch]:
        return self.context.track(split.batches(), doing, split.batch_count())
