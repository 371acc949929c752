"""Simulating a quantized graph, whatever the target."""

from functools import partial

from modelpress.ir.graph import Graph, Node, Value
from modelpress.ops.registry import ops_tagged
from modelpress.passes.float_layers import applies_gains, gate_of
from modelpress.passes.integer_only import place_integer_only_quantizers
from modelpress.passes.placement import IntegerKernels, place_quantizers
from modelpress.passes.quantizers import (
    Grid,
    dequantize_weights,
    insert_dynamic_quantizers,
    is_quantized,
)
from modelpress.passes.zero_points import add_zero_points

_GATES = ("sigmoid", "hardsigmoid")


def simulated(graph: Graph, dynamic: bool = False) -> Graph:
    """A copy that rounds weights and, under a static scheme, activations as most targets do.

    With `dynamic`, it also rounds the activations whose ranges a scheme finds at run time.
    """
    graph, scheme = graph.copy(), graph.scheme
    if scheme and scheme.integer_only:
        place_integer_only_quantizers(graph)
    elif scheme and scheme.static:
        kernels = IntegerKernels(
            grid=partial(Grid.of, spec=scheme.activations),
            result=rounded_result if scheme.rounds_results else lambda value: None,
            operands=lambda node: node.inputs if node.op == "add" else (),
            always_round=("convolution", "add"),
        )
        place_quantizers(graph, kernels)
        if scheme.folds_zero_points:
            add_zero_points(graph)
    elif dynamic and scheme and scheme.dynamic:
        insert_dynamic_quantizers(list(filter(is_quantized, graph.nodes)), scheme.activations)
    dequantize_weights(graph)
    return graph


def rounded_result(value: Value) -> Value | None:
    """Where a scheme that rounds results may round that of a convolution or a sum, if anywhere.

    It is after the activation, and after the gains that smoothing put behind that. A gate is not
    rounded. Nor is a value whose channels a gate or gains have yet to bring to one size, or one
    that a layer is meant to read in float.
    """
    node, user = value.producer, value.sole_user
    if node is None or node.op == "linear" or (user and user.op in _GATES):
        return None
    if user and user.op in ops_tagged("activation") | {"clamp"}:
        value = user.output
    if (user := value.sole_user) and applies_gains(user):
        value = user.output
    if any(gate_of(user) or applies_gains(user) or _is_float_layer(user) for user in value.users):
        return None
    return value if {user.block for user in value.users} == {node.block} else None


def _is_float_layer(node: Node) -> bool:
    return node.op in ops_tagged("weighted") and not is_quantized(node)
