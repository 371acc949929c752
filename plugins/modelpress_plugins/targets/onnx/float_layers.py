"""The quantized convolutions that ONNX Runtime had better compute in float, and why."""

import math
from collections.abc import Iterator

from modelpress.api import (
    Graph,
    Node,
    Value,
    applies_gains,
    is_depthwise,
    is_quantized,
    leaving_values,
    macs_by_node,
    rounded_result,
)
from modelpress_plugins.targets.onnx.placement import integer_operands, integer_result

ACTIVATIONS = frozenset({"hardswish", "silu", "gelu", "mish", "leaky_relu", "elu", "prelu"})
"""Those that run in float between two int8 kernels, without a change of layout."""

# Costs are for one element, and in the MACs of a dense convolution whose gain from int8 pays them.
SWITCH_COST = 60
"""Entering or leaving int8: rounding, and two changes of layout."""
ACTIVATION_COST = 60
"""Widening, applying an activation that a float kernel might have fused, and rounding again."""
RESULT_COST = 15
"""Scaling a convolution's sums back to 8 bits."""
FEWEST_ELEMENTS = 4096
"""A smaller tensor costs as much, for the calls of its kernels."""
MARGIN = 2
"""The costs are those of a CPU with VNNI. Without it, a MAC in int8 may gain only half as much."""


def inexact_in_int8(graph: Graph) -> list[Node]:
    """The convolutions whose kernel would round where the graph's simulation does not.

    It always writes integers, and does so before any gains that bring channels to one size.
    """
    leaving = leaving_values(graph)

    def must_stay_float(value: Value) -> bool:
        result = rounded_result(value)
        maker = result.producer if result else None
        return maker is None or value in leaving or applies_gains(maker)

    return [node for node in _int8_convolutions(graph) if must_stay_float(node.output)]


def slower_in_int8(graph: Graph) -> Iterator[Node]:
    """The layers of each run of int8 convolutions that saves less than it costs.

    Int8 kernels have the channels last and float ones have them in blocks, so runs count whole.
    """
    macs = macs_by_node(graph)
    for run in _runs(graph):
        layers = [node for node in run if node.op == "convolution"]
        saved = sum(macs[node] for node in layers if not is_depthwise(node))
        if saved < MARGIN * _cost(graph, run):
            yield from layers


def _int8_convolutions(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes if node.op == "convolution" and is_quantized(node)]


def _runs(graph: Graph) -> list[list[Node]]:
    """The int8 convolutions and the ops that carry their results, in connected groups."""
    layers = set(_int8_convolutions(graph))
    run_of: dict[Node | None, list[Node]] = {}
    for node in graph.nodes:
        makers = [value.producer for value in _carried(node, layers)]
        if node in layers or (makers and all(maker in run_of for maker in makers)):
            joined = (member for maker in makers for member in run_of.get(maker, ()))
            run = [*dict.fromkeys(joined), node]
            run_of.update(dict.fromkeys(run, run))
    return list({run[-1]: run for run in run_of.values()}.values())


def _carried(node: Node, layers: set[Node]) -> list[Value]:
    if node in layers or node.op in ACTIVATIONS:
        return [node["input"]]
    if node.op in ("relu", "clamp") and integer_result(node["input"]) is node.output:
        return [node["input"]]
    return integer_operands(node)


def _cost(graph: Graph, run: list[Node]) -> int:
    batch = graph.captured_shape(graph.inputs[0].shape)[:1]

    def elements(value: Value) -> int:
        """Per sample, as MACs are. A size that only running tells counts as one."""
        shape = graph.captured_shape(value.shape)
        return max(math.prod(shape) // max((*batch, 1)), FEWEST_ELEMENTS)

    members = set(run)
    layers = [node for node in run if node.op == "convolution"]
    entering = {node["input"] for node in layers if node["input"].producer not in members}
    leaving = {v for node in run for v in node.outputs if not members.issuperset(v.users)}
    return (
        SWITCH_COST * sum(map(elements, entering | leaving))
        + ACTIVATION_COST * sum(elements(node.output) for node in run if node.op in ACTIVATIONS)
        + RESULT_COST * sum(elements(node.output) for node in layers)
    )
