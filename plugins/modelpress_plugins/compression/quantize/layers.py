"""Choosing the layers to quantize."""

from collections.abc import Set
from fnmatch import fnmatchcase

import numpy as np

from modelpress.api import Graph, InputError, Node, StageError, Value, ops_tagged, suggest
from modelpress_plugins.compression.quantize import QuantizeOptions


def select_layers(graph: Graph, options: QuantizeOptions, mixes: bool = False) -> set[str]:
    """The names of the weights to quantize, which hold in every copy of the graph.

    Integers belong to a weight, so one that other nodes read too is first given a twin. Groups
    leave convolutions in float, unless the stage `mixes` grids.
    """
    scheme = options.adjusted_scheme
    only_linear = scheme.dynamic or (scheme.weights.group_size and not mixes)
    ops = ("linear",) if only_linear else ("convolution", "linear")
    eligible = [n for n in graph.nodes if n.op in (*ops, "embedding") and _has_float_weights(n)]
    for pattern in options.exclude:
        if not any(_matches(node, pattern) for node in graph.walk()):
            hint = suggest(pattern, dict.fromkeys(node.layer for node in eligible))
            raise InputError(f"exclude has '{pattern}', which matches no layer. {hint}")
    layers: dict[Value, list[Node]] = {}
    for node in eligible:
        if not any(_matches(node, pattern) for pattern in options.exclude):
            layers.setdefault(node["weight"], []).append(node)
    if not layers:
        raise StageError(
            f"there is nothing to quantize: no {' or '.join(ops)} layer with float32 weights is "
            "left outside `exclude`, branches and loops. Remove the stage."
        )
    return {_own_weight(graph, weight, nodes).name for weight, nodes in layers.items()}


def weights_named(graph: Graph, names: Set[str]) -> list[Value]:
    return [value for value in graph.constants() if value.name in names]


def has_kernel(node: Node) -> bool:
    """Whether runtimes can compute this layer on integers. For others they only save space."""
    return node.op in ops_tagged("weighted") and not node.args.get("transposed")


def _has_float_weights(node: Node) -> bool:
    parameters = [value for value in (node["weight"], node.args.get("bias")) if value is not None]
    is_constant = all(value.data is not None and value.dtype == "float32" for value in parameters)
    if not is_constant or node["weight"].rank < 2 or not node["weight"].data.size:
        return False
    return bool(np.isfinite(node["weight"].data).all())  # A table of masks holds -inf.


def _matches(node: Node, pattern: str) -> bool:
    return pattern == node.op or any(fnmatchcase(call.path, pattern) for call in node.scope)


def _own_weight(graph: Graph, weight: Value, nodes: list[Node]) -> Value:
    if len(weight.users) == len(nodes):
        return weight
    twin = graph.constant(weight.data, weight.name, weight.parameter)
    for node in nodes:
        node.update(weight=twin)
    return twin
