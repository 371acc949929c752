"""Choosing a grid for each linear layer, under a budget of size or of quality, and rounding to it.

Layers that read one input get the same grid, so that a target can make one product of them.
"""

import bisect
import dataclasses
import functools
from collections import Counter
from collections.abc import Mapping, Sequence

from modelpress.api import (
    Budget,
    Context,
    Graph,
    GridSpec,
    InputError,
    Split,
    StageError,
    Value,
    first_tokens,
)
from modelpress_plugins.compression.quantize import QuantizeOptions
from modelpress_plugins.compression.quantize.layers import has_kernel, weights_named
from modelpress_plugins.compression.quantize.low_bit.allocation import Choice, best_within
from modelpress_plugins.compression.quantize.low_bit.grids import round_to_nearest, size_on
from modelpress_plugins.compression.quantize.low_bit.sensitivity import Sensitivity, sensitivities
from modelpress_plugins.compression.quantize.low_bit.sequential import Siblings, round_in_order
from modelpress_plugins.compression.quantize.precision import meet_budget
from modelpress_plugins.compression.quantize.rounding import round_nearest, round_table

GROUP_SIZES = (32, 64, 128)
"""Those that `max_mb` chooses from, unless the recipe gives one."""


class MixedGrids:
    def __init__(
        self, graph: Graph, names: set[str], options: QuantizeOptions, context: Context
    ) -> None:
        self._graph, self._options, self._context = graph, options, context
        scheme = options.adjusted_scheme
        spec = scheme.weights
        if options.zero_points is None and spec.bits < options.scheme.weights.bits:
            spec = dataclasses.replace(spec, symmetric=False)
        if spec.bits < 8 and spec.group_size is None:
            spec = dataclasses.replace(spec, group_size=GROUP_SIZES[0])
        self._spec = spec
        graph.scheme = dataclasses.replace(scheme, weights=spec)
        weights = weights_named(graph, names)
        self._siblings = _siblings(weights)
        self._linear = {weight for siblings in self._siblings for weight in siblings}
        for weight in (weight for weight in weights if weight not in self._linear):
            assert weight.data is not None
            computes = all(map(has_kernel, weight.users))
            weight.quantized = (
                round_nearest(weight.data, False) if computes else round_table(weight)
            )

    def result(self, split: Split, budget: Budget | None) -> Graph:
        options, context = self._options, self._context
        compensates = self._spec.bits < 8 and options.rounding == "compensated"
        specs = {siblings: self._specs_for(siblings) for siblings in self._siblings}
        room = self._room(specs)
        chooses = self._spec.bits < 8 and bool(options.max_mb or budget)
        sensitivity = {}
        if self._linear and (compensates or chooses):
            sensitivity = sensitivities(self._graph, self._linear, first_tokens(split), context)
        menus = {
            siblings: [
                _choice(siblings, spec, sensitivity if chooses else {}, compensates)
                for spec in specs[siblings]
            ]
            for siblings in specs
        }
        if room is not None:
            chosen = dict(zip(menus, best_within(list(menus.values()), room), strict=True))
        else:  # Without a budget, nothing would notice what few bits cost a vocabulary.
            chosen = {s: menu[-1 if _is_tied(s) and not budget else 0] for s, menu in menus.items()}
        if compensates and chosen:
            grids = {siblings: choice.spec for siblings, choice in chosen.items()}
            batches = round_in_order(self._graph, grids, sensitivity, split, context)
            if batches < split.batch_count():
                context.facts["batches_in_memory"] = f"{batches} of {split.batch_count()}"
        else:
            _round_to_nearest(self._graph, chosen)
        context.facts["rounding"] = "compensated" if compensates else "nearest"
        graph = self._within(budget, chosen, menus) if budget else self._graph
        self._note(graph)
        return graph

    def _specs_for(self, siblings: Siblings) -> list[GridSpec]:
        """The usual grid first, and the smallest with 8 bits last."""
        spec, width, options = self._spec, siblings[0].shape[1], self._options
        assert isinstance(width, int)
        is_free = options.max_mb and not (options.group_size or options.scheme.weights.group_size)
        sizes = [s for s in (GROUP_SIZES if is_free else [spec.group_size]) if s and width % s == 0]
        own = [dataclasses.replace(spec, group_size=size) for size in sizes]
        if spec.bits == 8:
            return own or [dataclasses.replace(spec, group_size=None)]
        return [*own, *(GridSpec(group_size=size) for size in sizes), GridSpec()]

    def _room(self, specs: Mapping[Siblings, Sequence[GridSpec]]) -> int | None:
        """The bytes that `max_mb` leaves to the linear layers."""
        if self._options.max_mb is None:
            return None
        others = sum(_size(v) for v in self._graph.constants() if v not in self._linear)
        least = others + sum(min(_choice(s, x, {}, False).size for x in specs[s]) for s in specs)
        if least > self._options.max_mb * 1e6:
            raise InputError(
                f"max_mb is {self._options.max_mb:g}, and with {self._spec.bits} bits the weights "
                f"take at least {least / 1e6:.4g} MB. Raise it."
            )
        return int(self._options.max_mb * 1e6) - others

    def _within(
        self,
        budget: Budget,
        chosen: Mapping[Siblings, Choice],
        menus: Mapping[Siblings, Sequence[Choice]],
    ) -> Graph:
        """With 8 bits for as few layers as the budget needs, by the loss that each byte removes."""
        context, max_mb = self._context, self._options.max_mb

        def gain(siblings: Siblings) -> float:
            now, wide = chosen[siblings], menus[siblings][-1]
            return (now.loss - wide.loss) / max(1, wide.size - now.size)

        narrow = [] if max_mb else [s for s in chosen if chosen[s].spec.bits < 8]
        order = sorted(narrow, key=gain, reverse=True)

        def widened(count: int) -> Graph:
            graph = self._graph.copy()
            _round_to_nearest(graph, {siblings: menus[siblings][-1] for siblings in order[:count]})
            return graph

        measured = functools.cache(lambda count: budget.measure(widened(count)))
        count = 0
        if order and not budget.is_met(measured(0)):
            count = bisect.bisect(
                range(len(order)), False, 1, key=lambda n: budget.is_met(measured(n))
            )
        if count == len(order) and not max_mb:
            return meet_budget(widened(count), budget, context)
        figures = measured(count).figures
        if not budget.is_met(measured(count)):
            found = ", ".join(f"{name} {figures[name]:.4g}" for name in budget.bounds)
            raise StageError(
                f"in {max_mb:g} MB the graph has {found}, and the budget is {budget}. "
                "Raise max_mb or the budget."
            )
        context.facts |= budget.facts(measured(count))
        return widened(count)

    def _note(self, graph: Graph) -> None:
        self._context.facts["weights_mb"] = round(sum(map(_size, graph.constants())) / 1e6, 3)
        grids = Counter(_describe(value) for value in graph.constants() if value.quantized)
        self._context.facts["grids"] = [f"{grid} ({grids[grid]})" for grid in sorted(grids)]


def _siblings(weights: Sequence[Value]) -> list[Siblings]:
    """Of the linear layers. A weight that is used twice stands alone."""
    found: dict[Value, list[Value]] = {}
    for weight in weights:
        ops = {node.op for node in weight.users}
        if "linear" in ops and ops <= {"linear", "embedding"}:
            key = weight.sole_user["input"] if weight.sole_user else weight
            found.setdefault(key, []).append(weight)
    return list(map(tuple, found.values()))


def _is_tied(siblings: Siblings) -> bool:
    return any(node.op == "embedding" for node in siblings[0].users)


def _choice(
    siblings: Siblings, spec: GridSpec, sensitivity: Mapping[Value, Sensitivity], compensates: bool
) -> Choice:
    size, loss = 0, 0.0
    for weight in siblings:
        assert weight.data is not None
        size += size_on(weight.data, spec)
        if weight in sensitivity:
            loss += sensitivity[weight].loss(weight.data, spec, compensates)
    return Choice(spec, size, loss)


def _round_to_nearest(graph: Graph, chosen: Mapping[Siblings, Choice]) -> None:
    specs = {weight.name: chosen[siblings].spec for siblings in chosen for weight in siblings}
    for weight in weights_named(graph, set(specs)):
        assert weight.data is not None
        weight.quantized = round_to_nearest(weight.data, specs[weight.name])


def _spec_of(value: Value) -> GridSpec:
    weight = value.quantized
    assert weight is not None
    size = weight.integers.shape[1] // weight.scale.shape[1] if weight.scale.ndim == 2 else None
    return GridSpec(bits=weight.bits, symmetric=weight.zero_point is None, group_size=size)


def _size(value: Value) -> int:
    assert value.data is not None
    if value.quantized is None:
        return value.data.nbytes
    if any(node.op == "linear" for node in value.users):
        return size_on(value.data, _spec_of(value))
    return value.quantized.integers.nbytes + value.quantized.scale.nbytes


def _describe(value: Value) -> str:
    spec = _spec_of(value)
    return f"{spec.bits} bits " + (
        f"in groups of {spec.group_size}" if spec.group_size else "by row"
    )
