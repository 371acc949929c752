"""Making a quantized layer compute in float, from its stored integer weights."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from modelpress.host.int8_options import Int8Options
from modelpress.ir.graph import Graph, Node, Value
from modelpress.ops.builder import Builder
from modelpress.ops.macs import count_macs
from modelpress.passes.patterns import Declined, Op, rewrite
from modelpress.passes.quantizers import is_quantized

FEWEST_MACS = 5_000_000
"""A smaller model's time is that of calling its kernels, whatever their precision."""


def avoid_slow_int8(
    graph: Graph, options: Int8Options, slower: Callable[[Graph], Iterable[Node]]
) -> list[str]:
    """Unless the options say otherwise, make the layers that `slower` finds compute in float.

    Returns their names, for `context.facts["faster_in_float"]`.
    """
    has_kernels = graph.scheme and graph.scheme.activations
    if not has_kernels or options.int8_layers == "all" or count_macs(graph) < FEWEST_MACS:
        return []
    layers = list(filter(is_quantized, slower(graph)))
    compute_in_float(graph, layers)
    return list(dict.fromkeys(node.layer for node in layers))


def compute_in_float(graph: Graph, layers: Iterable[Node]) -> bool:
    """Mark these layers' integer weights as `storage_only`. Do it before placing quantizers."""
    weights = {node["weight"] for node in layers if is_quantized(node)}
    for weight in weights:
        weight.quantized = replace(weight.quantized, storage_only=True)
    return _fold_gains(graph) or bool(weights)


def applies_gains(node: Node) -> bool:
    """Whether the node multiplies each channel by a constant, as those that smoothing adds do."""
    if node.op != "mul" or node["other"].data is None or node["input"].shape != node.output.shape:
        return False
    return sum(size != 1 for size in node["other"].shape) == 1


def gate_of(node: Node) -> Value | None:
    """The computed factor per channel that the node scales a map by, as in squeeze-and-excite."""
    if node.op != "mul" or node.output.rank < 3:
        return None
    per_channel = (node.output.shape[1], *[1] * (node.output.rank - 2))
    gates = [v for v in node.inputs if v.shape[1:] == per_channel and v.data is None]
    return gates[0] if len(gates) == 1 and len(node.inputs) == 2 else None


def is_depthwise(node: Node) -> bool:
    """Whether it is a convolution in which each filter reads a single one of several channels."""
    is_plain = node.op == "convolution" and not node["transposed"]
    return is_plain and node["groups"] > 1 and node["weight"].shape[1] == 1


@rewrite(pattern=Op("convolution", input=Op("mul")))
def _fold_gains(builder: Builder, conv: Node, product: Node) -> Node | Declined | None:
    """depthwise(g * x, w) = depthwise(x, g * w), and a filter's scale can take g exactly."""
    weight, gains = conv["weight"], product["other"]
    if is_quantized(conv) or not (is_depthwise(conv) and applies_gains(product)):
        return None
    if weight.data is None or weight.sole_user is not conv:
        return Declined("the weights are not the layer's own constants")
    if gains.shape != (conv["groups"], *[1] * (weight.rank - 2)) or (gains.data <= 0).any():
        return Declined("the factors are not a positive one for each channel")
    factors = gains.data.repeat(weight.shape[0] // conv["groups"], axis=0)
    weight.data = weight.data * factors[:, None]
    if stored := weight.quantized:
        weight.quantized = replace(stored, scale=stored.scale * factors.ravel(), axis=0)
    conv.update(input=product["input"])
    return conv
