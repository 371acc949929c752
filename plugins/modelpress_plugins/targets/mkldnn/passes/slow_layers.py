"""The quantized layers that oneDNN runs faster in float.

int8 saves on each multiply-accumulate, and pays to convert each element that a layer reads and
writes. A thin layer, with few of the former for each of the latter, gains only where it passes
uint8 on, which moves a quarter of the bytes and spares the next layer its quantizer.
"""

import math

from modelpress.api import Graph, Node, Value, applies_gains, is_depthwise, is_quantized
from modelpress_plugins.targets.mkldnn.passes.low_precision_ops import INT8_OPS
from modelpress_plugins.targets.mkldnn.post_ops import POST_OPS

THIN = 32
"""Multiply-accumulates per element. Below it, int8 to float32 loses to float32 without VNNI."""
THIN_IF_DYNAMIC = 96
"""Finding and undoing each row's scale takes several more passes."""
FEWEST_DYNAMIC_MACS = 2_000_000
"""Per sample. Those passes are calls into torch, which take as long as a layer of this size."""
LARGEST_DEPTHWISE_WINDOW = 9
"""Depthwise int8 kernels multiply at half the speed of float ones, which larger windows show."""


def slower_in_int8(graph: Graph) -> list[Node]:
    if graph.scheme and graph.scheme.dynamic:
        return [node for node in graph.walk() if is_quantized(node) and _is_slow_dynamic(node)]
    int8: set[Node] = set()
    takes_uint8: set[Node] = set()
    for node in reversed(graph.nodes):
        users = [user for value in node.outputs for user in value.users if user.op != "size"]
        writes_uint8 = bool(users) and takes_uint8.issuperset(users)
        if node.op in ("convolution", "linear"):
            if is_quantized(node) and _pays(node, writes_uint8):
                int8.add(node)
                takes_uint8.add(node)
        elif writes_uint8 and _is_between_layers(node):
            takes_uint8.add(node)
    # After a float layer something has to quantize, and the next layer may as well do it.
    int8 -= {node for node in int8 if is_depthwise(node) and not _is_fed_by(node["input"], int8)}
    return [node for node in graph.nodes if is_quantized(node) and node not in int8]


def _pays(layer: Node, writes_uint8: bool) -> bool:
    if is_depthwise(layer):
        return writes_uint8 and math.prod(layer["weight"].shape[2:]) <= LARGEST_DEPTHWISE_WINDOW
    return writes_uint8 or _macs_per_element(layer) >= THIN


def _is_slow_dynamic(layer: Node) -> bool:
    sizes = (*layer["input"].shape[1:-1], *layer["weight"].shape)
    is_small = all(isinstance(n, int) for n in sizes) and math.prod(sizes) < FEWEST_DYNAMIC_MACS
    return is_small or _macs_per_element(layer) < THIN_IF_DYNAMIC


def _macs_per_element(layer: Node) -> float:
    """For each position of the result, so the size of the input does not matter."""
    outputs, inputs, *_ = shape = layer["weight"].shape
    read = inputs * layer.args.get("groups", 1) * math.prod(layer.args.get("stride", ()))
    return float(math.prod(shape) / max(read + outputs, 1))


def _is_between_layers(node: Node) -> bool:
    """Whether it is a post-op of the layer before, or works on uint8."""
    return node.op in (*POST_OPS, *INT8_OPS, "add") or applies_gains(node)


def _is_fed_by(value: Value, layers: set[Node]) -> bool:
    node = value.producer
    while node is not None and _is_between_layers(node):
        node = node.inputs[0].producer
    return node in layers
