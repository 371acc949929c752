"""Simulating a quantized graph, whatever the target."""

from functools import partial

from modelpress.ir.graph import Graph, Value
from modelpress.passes.placement import IntegerKernels, place_quantizers
from modelpress.passes.quantizers import (
    Grid,
    dequantize_weights,
    insert_dynamic_quantizers,
    is_quantized,
)


def simulated(graph: Graph, dynamic: bool = False) -> Graph:
    """A copy that rounds weights and, under a static scheme, activations as most targets do.

    With `dynamic`, it also rounds the activations whose ranges a scheme finds at run time.
    """
    graph, scheme = graph.copy(), graph.scheme
    if scheme and scheme.static:
        kernels = IntegerKernels(
            grid=partial(Grid.of, spec=scheme.activations),
            result=_result if scheme.rounds_results else lambda value: None,
            operands=lambda node: node.inputs if node.op == "add" else (),
            always_round=("convolution", "add"),
        )
        place_quantizers(graph, kernels)
    elif dynamic and scheme and scheme.dynamic:
        insert_dynamic_quantizers(list(filter(is_quantized, graph.nodes)), scheme.activations)
    dequantize_weights(graph)
    return graph


def _result(value: Value) -> Value | None:
    """Convolutions give integers, and so does the sum of two such results."""
    node, user = value.producer, value.sole_user
    if node is None or node.op == "linear":
        return None
    result = user.output if user and user.op in ("relu", "clamp") else value
    return result if {user.block for user in result.users} == {node.block} else None
