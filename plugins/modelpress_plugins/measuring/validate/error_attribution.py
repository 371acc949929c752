"""Finding the layers that cause most of a build's distance from the source."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterator

from modelpress.api import AbstractModel, Graph, Node, Value, ops_tagged
from modelpress_plugins.measuring.validate.layers import static_roundings, with_exact_constants

MOST = 3
"""How many layers are named."""


def worst_rounded(
    simulation: Graph, exact: Graph, harm: Callable[[Graph], float]
) -> dict[str, float]:
    """The layers that do most harm when they alone are rounded, each with that harm.

    The most harmful run of layers is halved again and again, so few of them are tried alone.
    """
    roundings = _by_layer(simulation, exact)
    layers, found = list(roundings), dict[str, float]()
    every = set[str]().union(*roundings.values())

    def entry(start: int, end: int) -> tuple[float, int, int]:
        kept = set[str]().union(*(roundings[layer] for layer in layers[start:end]))
        return -harm(_without_rounding(every - kept, simulation, exact)), start, end

    runs = [entry(0, len(layers))] if layers else []
    while runs and len(found) < MOST and -runs[0][0] > max(found.values(), default=0) / 3:
        negated, start, end = heapq.heappop(runs)
        if end - start == 1:
            found[layers[start]] = -negated
        else:
            for half in ((start, (start + end) // 2), ((start + end) // 2, end)):
                heapq.heappush(runs, entry(*half))
    return dict(sorted(found.items(), key=lambda item: -item[1]))


def most_pruned(graph: Graph, model: AbstractModel) -> dict[str, float]:
    """The layers that lost the largest share of their weights, each with that share."""
    sizes = model.weight_sizes()
    lost = {
        node.layer: 1 - value.data.size / sizes[value.parameter]
        for node in graph.walk()
        for value in _weights(node)
        if value.data is not None and value.parameter is not None
        if sizes.get(value.parameter, 0) > value.data.size
    }
    return dict(sorted(lost.items(), key=lambda item: -item[1])[:MOST])


def _weights(node: Node) -> list[Value]:
    constants = [value for value in node.inputs if value.data is not None and value.rank > 1]
    return constants if node.op == "matmul" or any("weight" in name for name in node.args) else []


def _by_layer(simulation: Graph, exact: Graph) -> dict[str, set[str]]:
    """The names of the values that are rounded for each layer's sake.

    A quantizer between two layers counts for both, as either one keeps it there.
    """
    own = {value.name for node in exact.walk() for value in node.outputs}
    ops = ops_tagged("rounding")
    added = [node for node in simulation.walk() if node.op in ops and node.output.name not in own]
    roundings, unclaimed = defaultdict[str, set[str]](set), dict.fromkeys(added)
    for node in filter(_weights, simulation.walk()):
        roundings[node.layer] |= {v.name for v in node.inputs if v.data is not None}
        for quantizer in set(added).intersection(_quantizers_around(node)):
            roundings[node.layer].add(quantizer.output.name)
            unclaimed.pop(quantizer, None)
    for node in unclaimed:
        roundings[node.layer].add(node.output.name)
    return roundings


def _quantizers_around(layer: Node) -> Iterator[Node | None]:
    yield from (value.producer for value in layer.inputs)
    result = layer.outputs[0]
    if (user := result.sole_user) and len(user.inputs) == len(user.outputs) == 1:
        result = result if user.op in static_roundings() else user.output
    yield result.sole_user


def _without_rounding(undone: set[str], simulation: Graph, exact: Graph) -> Graph:
    graph = with_exact_constants(simulation, (v for v in exact.constants() if v.name in undone))
    for node in graph.walk():
        if node.outputs and node.outputs[0].name in undone:
            node.output.replace_uses(node["input"])
            node.remove()
    return graph
