"""The `quantize` stage: ranges on the values, and integers beside the weights."""

import dataclasses

from modelpress.api import (
    Budget,
    Context,
    Graph,
    InputError,
    Judge,
    Split,
    first_tokens,
    is_cheap,
    torch_device,
)
from modelpress_plugins.compression.quantize import QuantizeOptions
from modelpress_plugins.compression.quantize.calibration import Calibration
from modelpress_plugins.compression.quantize.duplicate_samples import all_alike
from modelpress_plugins.compression.quantize.layers import select_layers
from modelpress_plugins.compression.quantize.low_bit.mixed import MixedGrids
from modelpress_plugins.compression.quantize.precision import meet_budget
from modelpress_plugins.compression.quantize.refinement import Refinement

HELD_OUT_SHARE = 5
"""One calibration sample in this many is held out, or one in two for a budget of the recipe's."""

FEWEST_TO_HALVE = 64
"""With this many, a cheap model's default budget gets one in two as well. Small networks have
channels that wake on one photo in ten, and a fifth of the samples can miss what that clips."""

FEWEST_HELD_OUT = 4
"""With fewer, ranges are taken and the default budget is judged on all calibration samples."""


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
    refinement = Refinement(graph, weights, options, context, fitting, judge)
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
    passes.widen_ranges(widened, held_out)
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
