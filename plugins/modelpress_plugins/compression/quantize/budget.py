"""Keeping in float the fewest and cheapest layers that meet an accuracy budget."""

import bisect
import dataclasses
import functools
from collections.abc import Collection

import numpy as np

from modelpress.api import (
    Context,
    Graph,
    InputError,
    Split,
    StageError,
    Tally,
    TaskHandler,
    execute,
    macs_by_node,
)
from modelpress_plugins.compression.quantize import QuantizeOptions
from modelpress_plugins.compression.quantize.simulation import simulation_of

RANKING_SAMPLES = 12
"""Each layer is tried alone, so on few samples. They only set the order in which to go on."""


def meet_budget(graph: Graph, split: Split, options: QuantizeOptions, context: Context) -> Graph:
    meter = _Meter(graph, split, context.task)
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
        few = _Meter(
            graph, dataclasses.replace(split, indices=split.indices[:RANKING_SAMPLES]), context.task
        )
        macs = macs_by_node(graph)
        work = {weight.name: sum(macs.get(node, 0) for node in weight.users) for weight in weights}
        # Any float layer costs conversions around it, so no layer is nearly free.
        cost = {name: amount + np.mean(list(work.values())) + 1 for name, amount in work.items()}
        harm = {
            name: context.task.infidelity(few.measure(_keeping(graph, names - {name})))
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
    if options.max_top1_drop is not None and not split.labelled:
        raise InputError("max_top1_drop needs labelled samples. Give some, or use max_kl.")
    task, batch = context.task, next(split.batches())
    outputs = execute(graph, batch.inputs)
    tally = Tally(task.metrics.values())
    tally.add(task.rows(batch, outputs, outputs))
    for name, bound in {"top1_drop": options.max_top1_drop, "kl": options.max_kl}.items():
        need = task.unmet_need(name, graph, outputs)
        if bound is not None and (need or name not in tally.values()):
            need = (
                need or f"a task and labels that give {name}, and '{task.task.name}' here does not"
            )
            raise InputError(f"max_{name} needs {need}. Use another budget, or `exclude`.")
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
    def __init__(self, graph: Graph, split: Split, task: TaskHandler) -> None:
        self._split, self._task = split, task
        self._expected = [execute(graph, batch.inputs) for batch in split.batches()]

    def measure(self, candidate: Graph) -> dict[str, float]:
        simulation, tally = simulation_of(candidate), Tally(self._task.metrics.values())
        for batch, expected in zip(self._split.batches(), self._expected, strict=True):
            tally.add(self._task.rows(batch, simulation(batch.inputs), expected))
        figures, names = tally.values(), (self._task.fidelity.name, "top1_drop")
        return {name: figures[name] for name in names if name in figures}
