"""From min-max ranges and the nearest integers to closer ones.

Each refinement stays only if it lowers the end-to-end error on samples that took no part in it.
"""

import dataclasses
import functools
import logging
from collections.abc import Callable, Iterable, Mapping
from typing import Any
from weakref import WeakKeyDictionary

from modelpress.api import (
    Array,
    Context,
    Graph,
    GridSpec,
    Judge,
    Judgement,
    QuantizedWeight,
    Split,
    Value,
    is_cheap,
)
from modelpress_plugins.compression.quantize import QuantizeOptions
from modelpress_plugins.compression.quantize.calibration import Calibration
from modelpress_plugins.compression.quantize.layers import has_kernel, weights_named
from modelpress_plugins.compression.quantize.ranges import Histogram
from modelpress_plugins.compression.quantize.rounding import (
    round_in_groups,
    round_nearest,
    round_table,
    round_with_feedback,
)
from modelpress_plugins.compression.quantize.smoothing import smoothed

log = logging.getLogger(__name__)

ALPHAS = (0.5, 0.8)
"""The second is for the far larger outliers of transformers, and is tried only on those."""

CLIPPING_MUST_LEAVE = 0.8
"""At most this share of the error, to be chosen unasked. It helps most samples a little and hurts
rare ones much, and few of those are held out."""

GLANCE_SAMPLES, GLANCE_MUST_LEAVE = 6, 0.95
"""Clipping that leaves more of the error on so many samples is not tried on the rest."""

COMPENSATION_MAY_SEEM = 1.1
"""This much worse, and still stay: the activations' noise hides what it gains on few samples."""

MULTIPLYING_MUST_LEAVE = 0.9
"""At most this share of the error, for multiplications outside sequences to be worth it."""

SKIM_EVERY, FEWEST_SKIMMED = 4, 16
"""Unless it is asked for, a costly model's clipping is set from a part of the samples."""


class Refinement:
    def __init__(
        self,
        graph: Graph,
        weights: set[str],
        options: QuantizeOptions,
        context: Context,
        fitting: Split,
        judge: Judge | None,
    ) -> None:
        self.weights, self.options, self.context = weights, options, context
        self.fitting, self.judge = fitting, judge
        self.passes = Calibration(context, options.device)
        graph.scheme = self.scheme = options.adjusted_scheme
        self.pair_safe = self.scheme.saturates and options.portable
        graph.portable = options.portable or not self.scheme.saturates
        self.exact = self.best = graph
        self.error: Judgement | None = None
        self.divisors: Mapping[str, Array] | None = {}
        """What smoothing did to `exact` to make `best`, as in `Smoothed`."""
        # All of a language model's covariances take as much memory as its weights.
        can_compensate = judge is not None and context.task.decoding is None
        self.compensates = can_compensate and options.rounding == "compensated"

    def result(self, for_ranges: Split) -> Graph:
        options, can_judge = self.options, self.judge is not None
        smoothable = self.weights if can_judge and options.smoothing else set()
        channels = self.calibrate(for_ranges, smoothable) if self.scheme.activations else {}
        self.best = self.rounded_to_nearest(self.exact.copy())
        if channels:
            self.try_smoothing(channels)
        if self.compensates:
            self.try_compensation()
        if can_judge and self.scheme.static and options.ranges != "minmax":
            self.try_ranges()
        return self.best

    def calibrate(self, split: Split, smoothable: set[str]) -> Mapping[str, Array]:
        """Take the ranges. A layer that gets no rows, as a rare expert may, has none to use."""
        compensated = self.weights if self.compensates and split is self.fitting else set()
        _, channels, has_rows = self.passes.widen_ranges(self.exact, split, smoothable, compensated)
        unreached = [
            node
            for weight in weights_named(self.best, self.weights)
            for node in filter(has_kernel, weight.users)
            if not has_rows.get(node["input"].name, True)
        ]
        if unreached and self.scheme.static:
            self.weights = self.weights - {node["weight"].name for node in unreached}
            self.context.warn(
                f"no calibration sample reaches {len(unreached)} layer(s), as in "
                f"'{unreached[0].layer}', so they stay in float. Calibrate on more varied samples."
            )
        return channels

    def try_smoothing(self, channels: Mapping[str, Array]) -> None:
        usual = ALPHAS if any(node.op == "layer_norm" for node in self.exact.nodes) else ALPHAS[:1]
        alphas = usual if self.options.smoothing is True else (self.options.smoothing,)
        divisors = WeakKeyDictionary({self.best: self.divisors})

        def candidates(alphas: Iterable[float], everywhere: bool) -> dict[float, Graph]:
            made = {a: smoothed(self.exact, self.weights, channels, a, everywhere) for a in alphas}
            divisors.update(filter(None, made.values()))
            return {a: self.rounded_to_nearest(found.graph) for a, found in made.items() if found}

        def pays(new: Judgement, old: Judgement) -> bool:
            return new.distance < MULTIPLYING_MUST_LEAVE * old.distance

        self.choose("smoothing", "none", candidates(alphas, everywhere=False))
        chosen = self.context.facts["smoothing"]
        for alpha, graph in candidates([alphas[0] if chosen == "none" else chosen], True).items():
            if self.choose("smoothing_multiplies", "where cheap", {"everywhere": graph}, pays):
                self.context.facts["smoothing"] = alpha
        self.divisors = divisors[self.best]

    def try_compensation(self) -> None:
        measured = self.best if self.divisors is None else self.exact
        feedbacks = self.passes.feedbacks(measured, self.fitting, self.weights, self.divisors or {})
        if not feedbacks:
            return
        candidate = self.best.copy()
        weights = weights_named(candidate, set(feedbacks))
        for weight in self.context.track(weights, "rounding", len(weights)):
            assert weight.data is not None and weight.quantized is not None
            if feedback := feedbacks[weight.name]:
                weight.quantized = round_with_feedback(
                    weight.data, weight.quantized, feedback, self.pair_safe
                )
        self.choose("rounding", "nearest", {"compensated": candidate}, margin=COMPENSATION_MAY_SEEM)

    def try_ranges(self) -> None:
        split = self.fitting
        if self.options.ranges == "best" and not is_cheap(self.best):
            step = max(1, min(SKIM_EVERY, len(split) // FEWEST_SKIMMED))
            split = dataclasses.replace(split, indices=split.indices[::step])
        histograms = self.passes.histograms(self.best, split)
        if not histograms or (spec := self.scheme.activations) is None:
            return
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
        if share < 1 and self.judge and len(self.judge.split) > 2 * GLANCE_SAMPLES:
            glance = functools.partial(self.judge.error, samples=GLANCE_SAMPLES, same_merges=True)
            most = GLANCE_MUST_LEAVE * glance(self.best).distance
            candidates = {name: x for name, x in candidates.items() if glance(x).distance < most}

        def convinces(new: Judgement, old: Judgement) -> bool:
            after, before = (self.context.task.infidelity(e.figures) for e in (new, old))
            return new.distance < share * old.distance and after <= share * before

        changed = self.choose("ranges", "minmax", candidates, convinces)
        if not changed and self.options.ranges != "best":
            self.context.warn(f"{self.options.ranges} ranges proved no closer, so min-max stays.")

    def choose(
        self,
        what: str,
        present: str,
        candidates: Mapping[Any, Graph],
        convinces: Callable[[Judgement, Judgement], bool] = lambda new, old: True,
        margin: float = 1.0,
    ) -> bool:
        """Take the closest candidate if it beats the best so far, and say which it was."""
        graphs = dict(candidates) if self.error else {present: self.best, **candidates}
        assert self.judge is not None
        each = self.context.track(graphs.values(), what, len(graphs))
        found = [self.judge.error(graph, same_merges=True) for graph in each]
        errors = {present: self.error or found[0], **dict(zip(graphs, found, strict=True))}
        log.debug("held-out error by %s: %s", what, errors)
        eligible = [name for name in candidates if convinces(errors[name], errors[present])]
        distances = {name: errors[name].distance / margin for name in eligible}
        distances = {present: errors[present].distance, **distances}
        winner = min(distances, key=distances.__getitem__)
        self.best, self.error = graphs.get(winner, self.best), errors[winner]
        self.context.facts[what] = winner
        return winner != present

    def rounded_to_nearest(self, graph: Graph) -> Graph:
        spec = self.scheme.weights
        for weight in weights_named(graph, self.weights):
            assert weight.data is not None
            if not all(map(has_kernel, weight.users)):
                weight.quantized = self.rounded_table(weight)
            elif spec == GridSpec():
                weight.quantized = round_nearest(weight.data, self.pair_safe)
            else:
                weight.quantized = round_in_groups(weight.data, spec)
        return graph

    def rounded_table(self, weight: Value) -> QuantizedWeight:
        assert weight.data is not None
        transposed = any(node.args.get("transposed") for node in weight.users)
        if not transposed and any(map(has_kernel, weight.users)):  # It is tied to an output layer.
            rounded = round_nearest(weight.data, self.pair_safe)
            return dataclasses.replace(rounded, storage_only=self.scheme.weights != GridSpec())
        return round_table(weight)
