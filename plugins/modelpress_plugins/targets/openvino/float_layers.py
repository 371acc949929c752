"""The layers that OpenVINO runs faster in float than in int8."""

import math

from modelpress.api import Graph, Node, applies_gains, is_depthwise, is_quantized, rounded_result
from modelpress_plugins.targets.openvino.quantizers import quantize_activations

_STEM_CHANNELS = 4
_STEM_TAPS = 32
"""A 3 x 3 filter on a photo has 27. Larger ones have enough arithmetic to gain from int8."""


def slower_in_int8(graph: Graph) -> list[Node]:
    """Depthwise layers and small stems, unless they read and write plain integers.

    They do so little arithmetic that int8 saves them only memory traffic. That is lost if they
    write floats, and gains before them cost the previous kernel more than it saves.
    """
    if not (graph.scheme and graph.scheme.static):
        return []
    placed = graph.copy()
    twins = dict(zip(graph.nodes, placed.nodes, strict=True))
    quantize_activations(placed)
    slower: list[Node] = []
    for node in reversed(graph.nodes):
        if is_quantized(node) and (is_depthwise(node) or _is_small_stem(node)):
            producer, result = node["input"].producer, rounded_result(node.output)
            has_gains = is_depthwise(node) and producer is not None and applies_gains(producer)
            feeds_slower = result is not None and any(user in slower for user in result.users)
            if has_gains or feeds_slower or not _writes_integers(twins[node]):
                slower.append(node)
    return slower[::-1]


def _is_small_stem(node: Node) -> bool:
    if node.op != "convolution" or node["groups"] > 1:
        return False
    taps = node["weight"].quantized.integers.shape[1:]
    return taps[0] <= _STEM_CHANNELS and math.prod(taps) <= _STEM_TAPS


def _writes_integers(node: Node) -> bool:
    result = rounded_result(node.output)
    return result is not None and all(user.op == "fake_quantize" for user in result.users)
