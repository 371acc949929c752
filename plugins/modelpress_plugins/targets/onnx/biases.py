"""ONNX Runtime's int8 kernels add the bias to their 32-bit sums, so it must be integers too."""

import numpy as np

from modelpress.api import (
    Array,
    Builder,
    Graph,
    Node,
    Op,
    QuantizedWeight,
    Value,
    is_quantized,
    rewrite,
)

_LARGEST = 2**30
"""Half of what int32 holds: the products need the other half."""


@rewrite(pattern=Op(("convolution", "linear"), input=Op("fake_quantize")))
def quantize_biases(builder: Builder, layer: Node, quantizer: Node) -> Node | None:
    """Round the bias to the step of the sums, which is the input's step times the weight's."""
    graph, weight, bias = builder.graph, layer["weight"], layer["bias"]
    # At other ranks a linear layer is a MatMul, and its bias is added in float.
    fused = layer.block is graph and (layer.op == "convolution" or layer["input"].rank == 2)
    if not fused or not is_quantized(layer) or bias is None or bias.data is None:
        return None
    input_scale = np.float32(quantizer["scale"])
    least = np.abs(bias.data) / (input_scale * np.float32(_LARGEST))
    if (weight.quantized.scale < least).any():
        weight = _with_integers(graph, weight, _coarsened(weight.quantized, least))
    scale = np.maximum(input_scale * weight.quantized.scale, np.finfo("float32").tiny)
    integers = np.rint(bias.data / scale).astype(np.int32)
    layer.update(weight=weight, bias=_with_integers(graph, bias, QuantizedWeight(integers, scale)))
    return layer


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
