"""Keeping in float the fewest and cheapest layers that meet an accuracy budget."""

import bisect
import dataclasses
import functools
from collections.abc import Callable, Collection

import numpy as np

from modelpress.api import (
    Array,
    Context,
    Graph,
    InputError,
    Split,
    StageError,
    class_scores,
    execute,
    kl_divergence,
    macs_by_node,
    score_kind,
)
from modelpress_plugins.compression.quantize import QuantizeOptions
from modelpress_plugins.compression.quantize.simulation import simulation_of

RANKING_SAMPLES = 12
"""Each layer is tried alone, so on few samples. They only set the order in which to go on."""


def meet_budget(graph: Graph, split: Split, options: QuantizeOptions, context: Context) -> Graph:
    meter = _Meter(graph, split)
    weights = [value for value in graph.constants() if value.quantized is not None]
    names = {weight.name for weight in weights}

    @functools.cache
    def measured(kept: frozenset[str]) -> dict[str, float]:
        return meter.measure(_keeping(graph, kept))

    def meets(kept: Collection[str]) -> bool:
        bounds = {"top1_drop": options.max_top1_drop, "kl": options.max_kl}
        found = measured(frozenset(kept))
        return all(bound is None or found[name] <= bound + 1e-9 for name, bound in bounds.items())

    kept: list[str] = []
    if not meets(kept):
        few = _Meter(graph, dataclasses.replace(split, indices=split.indices[:RANKING_SAMPLES]))
        macs = macs_by_node(graph)
        work = {weight.name: sum(macs.get(node, 0) for node in weight.users) for weight in weights}
        # Any float layer costs conversions around it, so no layer is nearly free.
        cost = {name: amount + np.mean(list(work.values())) + 1 for name, amount in work.items()}
        harm = {
            name: few.measure(_keeping(graph, names - {name}))["kl"]
            for name in context.track(cost, "ranking layers", len(cost))
        }
        order = sorted(cost, key=lambda name: -harm[name] / cost[name])
        kept = order[: bisect.bisect(range(len(order)), False, key=lambda n: meets(order[:n]))]
        for name in context.track(sorted(kept, key=lambda n: -cost[n]), "thinning", len(kept)):
            if meets(set(kept) - {name}):
                kept.remove(name)
    if len(kept) == len(names):
        raise StageError("no layer can be quantized within the budget. Raise it, or ship float.")
    layers = [node.layer for weight in weights if weight.name in kept for node in weight.users]
    context.facts["kept_in_float"] = list(dict.fromkeys(layers))
    context.facts |= {f"tuning_{k}": round(v, 6) for k, v in measured(frozenset(kept)).items()}
    return _keeping(graph, kept)


def check_budget(graph: Graph, split: Split, options: QuantizeOptions, context: Context) -> None:
    """Refuse, before the long work, a budget that these samples cannot measure."""
    if not len(split):
        raise InputError(
            "a budget needs samples of its own. Raise data.calibration or data.tuning."
        )
    scores = class_scores(execute(graph, next(split.batches()).inputs)[0])
    kind = None if scores is None else score_kind(graph.outputs[0], scores)
    if kind in (None, "one_channel", "unit_vectors"):
        raise InputError("a budget needs a first output with a score per class. Use `exclude`.")
    if options.max_kl is not None and kind == "independent":
        raise InputError(
            "max_kl needs one distribution over classes, and the first output's scores each lie "
            "between 0 and 1, as after a sigmoid. Use max_top1_drop or `exclude`."
        )
    if options.max_top1_drop is not None and not split.labelled:
        raise InputError("max_top1_drop needs labelled samples. Give some, or use max_kl.")
    if options.max_top1_drop and 100 / len(split) > options.max_top1_drop:
        context.warn(
            f"{len(split)} samples measure top-1 in steps of {100 / len(split):.2g} points, "
            "coarser than max_top1_drop. Set data.tuning to a larger count."
        )


def _keeping(graph: Graph, kept: Collection[str]) -> Graph:
    graph = graph.copy()
    for weight in graph.constants():
        if weight.name in kept:
            weight.quantized = None
    return graph


class _Meter:
    def __init__(self, graph: Graph, split: Split) -> None:
        self._split = split
        self._expected = self._scores(functools.partial(execute, graph))
        labels = (
            [b.labels for b in split.batches() if b.labels is not None] if split.labelled else []
        )
        self._labels = np.concatenate(labels).ravel()[: len(split)] if labels else None

    def _scores(self, run: Callable[..., list[Array]]) -> Array:
        outputs = [run(batch.inputs)[0] for batch in self._split.batches()]
        scores = class_scores(np.concatenate(outputs))
        assert scores is not None
        return scores[: len(self._split)]

    def measure(self, candidate: Graph) -> dict[str, float]:
        scores = self._scores(simulation_of(candidate))
        figures = {"kl": float(kl_divergence(self._expected, scores).mean())}
        if self._labels is not None:
            right = [(s.argmax(1) == self._labels).mean() for s in (self._expected, scores)]
            figures["top1_drop"] = float(100 * (right[0] - right[1]))
        return figures
