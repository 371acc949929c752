"""Keeping a classifier's global average in int8."""

import math

import numpy as np

from modelpress.api import Builder, Graph, Node, QuantizedWeight, Value, is_quantized

LARGEST_WINDOW = 256
"""Beyond this many pixels, the filter of ones is no longer small."""


def average_by_convolution(graph: Graph) -> bool:
    """The mean of n pixels is a depthwise convolution with integer weights of 1 and a scale 1 / n.

    torch has no such pooling for uint8, and going through float costs several passes.
    """
    pools = [node for node in graph.nodes if _is_global(node) and _feeds_layer(node.output)]
    for pool in pools:
        source = pool["input"]
        channels, *window = source.shape[1:]
        ones = np.ones((channels, 1, *window), np.int8)
        quantized = QuantizedWeight(ones, np.full(channels, 1 / math.prod(window), np.float32))
        weight = graph.constant(quantized.dequantize(), f"{pool.output.name}.ones")
        weight.quantized = quantized
        args = {"input": source, "weight": weight, "bias": None, "groups": channels}
        args |= {"stride": [1, 1], "dilation": [1, 1], "transposed": False}
        args |= {"padding": [0, 0], "output_padding": [0, 0]}
        Builder.at(pool).block.insert(Node("convolution", args, pool.outputs, [], pool.scope), pool)
        pool.remove()
    return bool(pools)


def _is_global(node: Node) -> bool:
    if node.op != "adaptive_avg_pool" or node["output_size"] != [1, 1]:
        return False
    source = node["input"]
    known = all(isinstance(size, int) for size in source.shape[1:])
    # A value with other readers, as in a squeeze-and-excitation block, exists in float anyway.
    alone = source.sole_user is node and source.range is not None
    return known and alone and math.prod(source.shape[2:]) <= LARGEST_WINDOW


def _feeds_layer(value: Value) -> bool:
    user = value.sole_user
    return user is not None and (
        is_quantized(user) or (user.op == "reshape" and _feeds_layer(user.output))
    )
