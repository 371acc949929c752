"""The `quantize` stage: ranges on the values, and integers beside the weights.

It starts from min-max ranges and the nearest integers. Each refinement stays only if it lowers
the end-to-end error on samples that took no part in it.
"""

import dataclasses
import functools
import logging
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from modelpress.api import (
    Array,
    Budget,
    Context,
    Graph,
    GridSpec,
    InputError,
    Judge,
    Judgement,
    QuantizedWeight,
    Split,
    Value,
    first_tokens,
    is_cheap,
    torch_device,
)
from modelpress_plugins.compression.quantize import QuantizeOptions
from modelpress_plugins.compression.quantize.calibration import Calibration
from modelpress_plugins.compression.quantize.duplicate_samples import all_alike
from modelpress_plugins.compression.quantize.layers import has_kernel, select_layers, weights_named
from modelpress_plugins.compression.quantize.low_bit.mixed import MixedGrids
from modelpress_plugins.compression.quantize.precision import meet_budget
from modelpress_plugins.compression.quantize.ranges import Histogram
from modelpress_plugins.compression.quantize.rounding import (
    Feedback,
    round_in_groups,
    round_nearest,
    round_table,
    round_with_feedback,
)
from modelpress_plugins.compression.quantize.smoothing import smoothed

log = logging.getLogger(__name__)

HELD_OUT_SHARE = 5
"""One calibration sample in this many is held out, or one in two for a budget of the recipe's."""

FEWEST_TO_HALVE = 64
"""With this many, a cheap model's default budget gets one in two as well. Small networks have
channels that wake on one photo in ten, and a fifth of the samples can miss what that clips."""

FEWEST_HELD_OUT = 4
"""With fewer, ranges are taken and the default budget is judged on all calibration samples."""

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


def run(graph: Graph, options: QuantizeOptions, context: Context) -> Graph:
    if graph.scheme is not None and any(node.op == "fake_quantize" for node in graph.walk()):
        context.warn("the model brings its own scales, so `quantize` leaves it as it is.")
        return graph
    if graph.scheme is not None:
        raise InputError("its graph is already quantized. Name a float one with `from`.")
    if options.scheme.static and all_alike(context.splits["calibration"]):
        context.warn(
            "the calibration samples are all alike, so the ranges will fit no other input. "
            "Calibrate on a hundred or so real, varied samples."
        )
    tuning, device = context.splits.get("tuning"), torch_device(options.device)
    has_plenty = len(context.splits["calibration"]) >= FEWEST_TO_HALVE and options.scheme.static
    halves = options.bounds or (options.has_budget and has_plenty and is_cheap(graph))
    share = 2 if halves and tuning is None else HELD_OUT_SHARE
    fitting, held_out = _hold_out(context.splits["calibration"], share)
    calibration, decodes = context.splits["calibration"], context.task.decoding is not None
    if decodes:  # Each token is a sample, so a few texts are enough to judge by.
        held_out = first_tokens(held_out)
        fitting = _without(calibration, held_out)
    if options.bounds and not len(tuning or held_out):
        raise InputError(
            "a budget needs samples of its own. Raise data.calibration or data.tuning."
        )

    def judge_on(split: Split) -> Judge:
        return Judge(graph, split, fitting, context.task, device)

    mixes = options.scheme.activations is None and (decodes or options.max_mb is not None)
    weights, budget = select_layers(graph, options, mixes), None
    if mixes:
        if options.has_budget:
            split = tuning or (held_out if options.bounds else first_tokens(calibration))
            budget = Budget(options, judge_on(split), context.warn)
        split = fitting if options.bounds and not tuning else calibration
        return MixedGrids(graph, weights, options, context).result(split, budget)
    judge = judge_on(held_out) if len(held_out) else None
    too_few = not (tuning or options.bounds) and len(held_out) < FEWEST_HELD_OUT
    if options.has_budget:
        whole = first_tokens(calibration) if decodes else calibration
        split = tuning or (whole if too_few else held_out)
        own = judge if judge and split is held_out else judge_on(split)
        budget = Budget(options, own, context.warn)
    refinement = _Refinement(graph, weights, options, context, fitting, judge)
    graph = refinement.result(calibration if too_few else fitting)
    if too_few:
        return meet_budget(graph, budget, context) if budget else graph
    if budget is None:
        return _widened(graph, held_out, refinement.passes, context)
    graph = meet_budget(graph, budget, context)
    # Only now, so that the budget has seen what clipping costs on samples that ranges did not see.
    widened = _widened(graph, held_out, refinement.passes, context)
    return widened if widened is graph or budget.is_met(budget.measure(widened)) else graph


def _widened(graph: Graph, held_out: Split, passes: Calibration, context: Context) -> Graph:
    """With min-max ranges that hold these samples too."""
    is_static = graph.scheme is not None and graph.scheme.static
    if not is_static or context.facts.get("ranges", "minmax") != "minmax":
        return graph
    widened = graph.copy()
    passes.widen_ranges(widened, held_out, set())
    return widened


def _without(split: Split, part: Split) -> Split:
    taken = set(part.indices)
    return dataclasses.replace(split, indices=[i for i in split.indices if i not in taken])


def _hold_out(split: Split, share: int) -> tuple[Split, Split]:
    """Whole groups, such as a query's passages, where there are enough of them."""
    if len(groups := split.grouped()) < share:
        groups = [[index] for index in split.indices]
    held_out = [index for group in groups[share - 1 :: share] for index in group]
    del groups[share - 1 :: share]
    indices = [index for group in groups for index in group]
    return dataclasses.replace(split, indices=indices), dataclasses.replace(split, indices=held_out)


class _Refinement:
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

    def result(self, for_ranges: Split) -> Graph:
        options, can_judge = self.options, self.judge is not None
        smoothable = self.weights if can_judge and options.smoothing else set()
        channels = self.calibrate(for_ranges, smoothable) if self.scheme.activations else {}
        self.best = self.rounded_to_nearest(self.exact.copy())
        if channels:
            self.try_smoothing(channels)
        if can_judge:
            # All of a language model's covariances take as much memory as its weights.
            compensates = options.rounding == "compensated" and self.context.task.decoding is None
            weights = self.weights if compensates else set()
            counts = options.scheme.static and options.ranges != "minmax"
            found = self.passes.statistics(self.best, self.fitting, weights, counts)
            self.try_compensation(found.feedbacks)
            self.try_ranges(found.histograms)
        return self.best

    def calibrate(self, split: Split, smoothable: set[str]) -> Mapping[str, Array]:
        """Take the ranges. A layer that gets no rows, as a rare expert may, has none to use."""
        _, channels, has_rows = self.passes.widen_ranges(self.best, split, smoothable)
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

        def candidates(alphas: Iterable[float], everywhere: bool) -> dict[float, Graph]:
            made = {a: smoothed(self.exact, self.weights, channels, a, everywhere) for a in alphas}
            return {a: self.rounded_to_nearest(graph) for a, graph in made.items() if graph}

        def pays(new: Judgement, old: Judgement) -> bool:
            return new.distance < MULTIPLYING_MUST_LEAVE * old.distance

        self.choose("smoothing", "none", candidates(alphas, everywhere=False))
        chosen = self.context.facts["smoothing"]
        for alpha, graph in candidates([alphas[0] if chosen == "none" else chosen], True).items():
            if self.choose("smoothing_multiplies", "where cheap", {"everywhere": graph}, pays):
                self.context.facts["smoothing"] = alpha

    def try_compensation(self, feedbacks: Mapping[str, Feedback | None]) -> None:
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

    def try_ranges(self, histograms: Mapping[str, Histogram]) -> None:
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
            glance = functools.partial(self.judge.error, samples=GLANCE_SAMPLES)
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
        found = list(map(self.judge.error, self.context.track(graphs.values(), what, len(graphs))))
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
