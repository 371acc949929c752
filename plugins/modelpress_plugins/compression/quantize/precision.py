"""Choosing each layer's precision, so that the budget is met with the most integer arithmetic.

A layer first gives up its integer arithmetic, which costs time. Only if the weights' own rounding
misses the budget do layers give up their integer weights too, which costs space.
"""

import bisect
import functools
import math
from collections.abc import Callable, Collection, Mapping

from modelpress.api import (
    Budget,
    Context,
    Graph,
    StageError,
    compute_in_float,
    is_quantized,
    macs_by_node,
)

RANKING_SAMPLES = 8
"""Each layer is tried alone, so on few samples. They only set the order in which to go on."""

MOST_RANKING_MACS = 12 * 10**12
"""Trying each layer of a ViT-B takes just less than this, which is minutes on a CPU."""

COARSE_GROUPS, COARSE_SAMPLES = 16, 4
"""Where it would take more, neighbouring layers are tried together, and on fewer samples."""

SECOND_LOOKS = 6
"""How many of the dearest chosen layers are tried in integers again."""

SEARCH_SHARE = 0.7
"""How much of the default budget a search may spend, since it stops where chance is kind to it."""

WEIGHTS_SHARE = 0.3
"""And how much of it the weights may take, so that some is left for integer arithmetic."""

Names = frozenset[str]


def meet_budget(graph: Graph, budget: Budget, context: Context) -> Graph:
    search = _Search(graph, budget, context)
    context.facts["budget"] = str(budget)
    computing = kept = Names()
    if not search.meets(computing, kept):
        missed = search.measured(computing, kept).figures
        context.facts["all_quantized"] = [f"{name} {missed[name]:.3g}" for name in missed]
        computing, kept = search.choose()
    if kept == search.weights and not budget.is_default:
        raise StageError("no layer can be quantized within the budget. Raise it, or ship float.")
    if kept == search.weights:
        context.warn(
            f"no layer can be quantized within the default budget ({budget}), so the builds keep "
            "float weights. Give quantize a wider `budget`, or `budget: null`."
        )
    context.facts["computed_in_float"] = search.layers(computing - kept)
    context.facts["kept_in_float"] = search.layers(kept)
    context.facts["largest_errors"] = search.largest_errors(computing | kept)
    context.facts |= budget.facts(search.measured(computing, kept))
    return _with_precisions(graph, computing, kept)


def _with_precisions(graph: Graph, computing: Collection[str], kept: Collection[str]) -> Graph:
    """A copy in which these weights' layers compute in float, and those weights are float."""
    graph = graph.copy()
    for weight in graph.constants():
        if weight.name in kept:
            weight.quantized = None
    layers = [node for node in graph.nodes if is_quantized(node)]
    compute_in_float(graph, [node for node in layers if node["weight"].name in computing])
    return graph


class _Search:
    """Layers are known by the names of their weights."""

    def __init__(self, graph: Graph, budget: Budget, context: Context) -> None:
        self._graph, self._budget, self._context = graph, budget, context
        self._weights = {v.name: v for v in graph.constants() if v.quantized is not None}
        self.weights = Names(self._weights)
        self._errors: dict[str, float] = {}
        self._macs = macs_by_node(graph)
        self.measured = functools.cache(
            lambda computing, kept: budget.measure(_with_precisions(graph, computing, kept))
        )

    def meets(self, computing: Names, kept: Names, share: float | None = None) -> bool:
        return self._budget.is_met(self.measured(computing - kept, kept), share)

    def choose(self) -> tuple[Names, Names]:
        """The layers to compute in float, and those to keep wholly in float."""
        assert self._graph.scheme is not None
        macs, kept = self._macs, Names()
        work = {
            name: sum(macs.get(node, 0) for node in weight.users)
            for name, weight in self._weights.items()
            if self._graph.scheme.activations and any(map(is_quantized, weight.users))
        }
        everywhere, share = Names(work), WEIGHTS_SHARE if work else SEARCH_SHARE
        if not self.meets(everywhere, kept, SEARCH_SHARE):
            sizes = {
                name: weight.data.size
                for name, weight in self._weights.items()
                if weight.data is not None
            }
            kept = self._cheapest(sizes, everywhere, lambda n: self.meets(everywhere, n, share))
        work = {name: amount for name, amount in work.items() if name not in kept}
        return self._cheapest(work, Names(), lambda n: self.meets(n, kept, SEARCH_SHARE)), kept

    def layers(self, names: Names) -> list[str]:
        chosen = (weight for name, weight in self._weights.items() if name in names)
        return list(dict.fromkeys(node.layer for weight in chosen for node in weight.users))

    def largest_errors(self, names: Names) -> list[str]:
        """The worst five of these layers, each with the `spread_error` that it causes alone.

        Layers that were tried together have equal shares of their group's.
        """
        worst = sorted(names, key=lambda name: (-self._errors[name], name))[:5]
        return [f"{self.layers(Names([name]))[0]} {self._errors[name]:.2g}" for name in worst]

    def _cheapest(
        self, amounts: Mapping[str, int], computing: Names, suffices: Callable[[Names], bool]
    ) -> Names:
        """Few and cheap layers that suffice, by how much error each causes for what it saves."""
        if not amounts or suffices(Names()):
            return Names()
        # Any float layer costs conversions around it, so no layer is nearly free.
        least = 1 + sum(amounts.values()) / len(amounts) * (0.1 if computing else 1)
        harm = self._harm(amounts, computing)
        order = sorted(amounts, key=lambda name: -harm[name] / (amounts[name] + least))
        count = bisect.bisect(range(len(order)), False, 1, key=lambda n: suffices(Names(order[:n])))
        chosen = Names(order[:count])
        for name in sorted(order[: count - 1], key=lambda name: -amounts[name])[:SECOND_LOOKS]:
            chosen = chosen - {name} if suffices(chosen - {name}) else chosen
        return chosen

    def _ranking_plan(self, names: Collection[str]) -> tuple[list[list[str]], int]:
        """The layers to try together, and on how many samples."""
        if sum(self._macs.values()) * len(names) * RANKING_SAMPLES <= MOST_RANKING_MACS:
            return [[name] for name in names], RANKING_SAMPLES
        read = (value.name for node in self._graph.walk() for value in node.inputs)
        ordered = [name for name in dict.fromkeys(read) if name in names]
        size = math.ceil(len(ordered) / COARSE_GROUPS)
        return [ordered[i : i + size] for i in range(0, len(ordered), size)], COARSE_SAMPLES

    def _harm(self, names: Collection[str], computing: Names) -> dict[str, float]:
        """Each layer's share of the squared `spread_error`, plus that of the task's measure."""
        judge, task, squares, losses = self._budget.judge, self._context.task, {}, {}
        groups, samples = self._ranking_plan(names)
        for group in self._context.track(groups, "ranking layers", len(groups)):
            alone = _with_precisions(self._graph, computing, self.weights - {*group})
            figures = judge.error(alone, samples=samples, same_merges=True).figures
            for name in group:
                self._errors[name] = figures["spread_error"] / math.sqrt(len(group))
                squares[name] = min(self._errors[name], 1e3) ** 2
                losses[name] = task.infidelity(figures) / len(group)
        measures = [squares, losses] if task.fidelity.name in self._budget.bounds else [squares]
        return {name: sum(m[name] / (sum(m.values()) or 1) for m in measures) for name in names}
