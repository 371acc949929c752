"""Keeping a classifier's global average in int8."""

import math

import numpy as np

from modelpress.api import Builder, Node, Op, QuantizedWeight, Value, is_quantized, rewrite
from modelpress_plugins.targets.mkldnn.post_ops import POST_OPS

LARGEST_WINDOW = 256
"""Beyond this many pixels, the filter of ones is no longer small."""


@rewrite(pattern=Op("adaptive_avg_pool"))
def average_by_convolution(builder: Builder, pool: Node) -> Node | None:
    """The mean of n pixels is a depthwise convolution with integer weights of 1 and a scale 1 / n.

    torch has no such pooling for uint8, and going through float costs several passes.
    """
    if not (_is_global(pool) and _is_int8_result(pool["input"]) and _feeds_layer(pool.output)):
        return None
    channels, *window = pool["input"].shape[1:]
    ones = np.ones((channels, 1, *window), np.int8)
    quantized = QuantizedWeight(ones, np.full(channels, 1 / math.prod(window), np.float32))
    weight = builder.graph.constant(quantized.dequantize(), f"{pool.output.name}.ones")
    weight.quantized = quantized
    args = {"input": pool["input"], "weight": weight, "bias": None, "groups": channels}
    args |= {"stride": [1, 1], "dilation": [1, 1], "transposed": False}
    args |= {"padding": [0, 0], "output_padding": [0, 0]}
    return Node("convolution", args, pool.outputs, [], pool.scope)


def _is_global(node: Node) -> bool:
    if node["output_size"] != [1, 1]:
        return False
    source = node["input"]
    known = all(isinstance(size, int) for size in source.shape[1:])
    # A value with other readers, as in a squeeze-and-excitation block, exists in float anyway.
    alone = source.sole_user is node and source.range is not None
    return known and alone and math.prod(source.shape[2:]) <= LARGEST_WINDOW


def _is_int8_result(value: Value) -> bool:
    """Whether an int8 layer and its post-ops make it. What float ops make is not to be rounded."""
    node = value.producer
    if node is None or value.sole_user is None:
        return False
    follows_layer = node.op in (*POST_OPS, "add")
    return any(map(_is_int8_result, node.inputs)) if follows_layer else is_quantized(node)


def _feeds_layer(value: Value) -> bool:
    user = value.sole_user
    return user is not None and (
        is_quantized(user) or (user.op == "reshape" and _feeds_layer(user.output))
    )
