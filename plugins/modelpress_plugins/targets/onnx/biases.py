"""ONNX Runtime's int8 kernels add the bias to their 32-bit sums, so it must be integers too."""

import numpy as np

from modelpress.api import Array, Graph, Node, QuantizedWeight, Value, is_quantized
from modelpress_plugins.targets.onnx.rules.rounding import reads_integers

_LARGEST = 2**30
"""Half of what int32 holds: the products need the other half."""


def quantize_biases(graph: Graph) -> bool:
    nodes = [node for node in graph.nodes if _adds_integer_bias(node)]
    for node in nodes:
        weight, bias = node["weight"], node["bias"]
        input_scale = np.float32(node["input"].producer["scale"])
        least = np.abs(bias.data) / (input_scale * np.float32(_LARGEST))
        if (weight.quantized.scale < least).any():
            weight = _with_integers(graph, weight, _coarsened(weight.quantized, least))
        scale = np.maximum(input_scale * weight.quantized.scale, np.finfo("float32").tiny)
        integers = np.rint(bias.data / scale).astype(np.int32)
        node.update(
            weight=weight, bias=_with_integers(graph, bias, QuantizedWeight(integers, scale))
        )
    return bool(nodes)


def _adds_integer_bias(node: Node) -> bool:
    # At other ranks a linear layer is a MatMul, and its bias is added in float.
    fused = node.op == "convolution" or (node.op == "linear" and node["input"].rank == 2)
    constant = fused and node["bias"] is not None and node["bias"].data is not None
    return constant and is_quantized(node) and reads_integers(node)


def _coarsened(weight: QuantizedWeight, least: Array) -> QuantizedWeight:
    """Widen the step of channels whose weights are all but zero beside their bias."""
    scale = np.maximum(weight.scale, least)
    ratio = (weight.scale / scale).reshape(-1, *[1] * (weight.integers.ndim - 1))
    return QuantizedWeight(np.rint(weight.integers * ratio).astype(np.int8), scale)


def _with_integers(graph: Graph, value: Value, quantized: QuantizedWeight) -> Value:
    """A copy, since another node may read the same constant at another scale."""
    copy = graph.constant(value.data, value.name)
    copy.parameter, copy.quantized = value.parameter, quantized
    return copy
