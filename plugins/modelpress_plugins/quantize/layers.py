"""Choosing the layers to quantize."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from modelpress.api import Graph, InputError, Node, Value, suggest


def select_layers(graph: Graph, exclude: Sequence[str]) -> dict[Value, list[Node]]:
    """The convolutions and linear layers to quantize, by weight.

    Integers belong to a weight, so one that other nodes read too is first given a twin.
    """
    eligible = [node for node in graph.nodes if _is_eligible(node)]
    for pattern in exclude:
        if not any(_matches(node, pattern) for node in graph.walk()):
            hint = suggest(pattern, dict.fromkeys(node.layer for node in eligible))
            raise InputError(f"quantize's exclude has '{pattern}', which matches no layer. {hint}")
    layers: dict[Value, list[Node]] = {}
    for node in eligible:
        if not any(_matches(node, pattern) for pattern in exclude):
            layers.setdefault(node["weight"], []).append(node)
    return {_own_weight(graph, weight, nodes): nodes for weight, nodes in layers.items()}


def _is_eligible(node: Node) -> bool:
    if node.op not in ("convolution", "linear") or node.args.get("transposed"):
        return False
    parameters = [value for value in (node["weight"], node["bias"]) if value is not None]
    return all(value.data is not None and value.dtype == "float32" for value in parameters)


def _matches(node: Node, pattern: str) -> bool:
    return pattern == node.op or any(fnmatchcase(call.path, pattern) for call in node.scope)


def _own_weight(graph: Graph, weight: Value, nodes: list[Node]) -> Value:
    if len(weight.users) == len(nodes):
        return weight
    twin = graph.constant(weight.data, weight.name, weight.parameter)
    for node in nodes:
        node.update(weight=twin)
    return twin
