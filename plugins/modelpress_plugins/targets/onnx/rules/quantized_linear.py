"""Linear layers without calibrated inputs, in the forms that ONNX Runtime makes one kernel of."""

import numpy as np

from modelpress.api import Array, Node, is_quantized
from modelpress_plugins.targets.onnx.emitter import Emitter, Tensor
from modelpress_plugins.targets.onnx.rules.products import linear
from modelpress_plugins.targets.onnx.rules.rounding import INT4, for_int8_kernel

INT4_OPSET = 21
_SMALLEST_PEAK = np.float32(1e-20)
_UNIT_GRID = np.float32(1 / 127), np.uint8(128)


def dynamic_linear(onnx: Emitter, node: Node) -> Tensor:
    """Scale each row to a peak of 1 around the product, so that one fixed grid fits them all.

    DynamicQuantizeLinear has one range for the whole batch, and MatMulNBits is as slow as float.
    """
    if not is_quantized(node):
        return linear(onnx, node)
    x = node["input"]
    peaks = onnx.reduce("ReduceMax", onnx.Abs(x), [x.rank - 1], keepdim=True)
    peaks = onnx.Max(peaks, _SMALLEST_PEAK)
    integers = onnx.QuantizeLinear(onnx.Div(x, peaks), *_UNIT_GRID)
    weight = for_int8_kernel(onnx, node["weight"], transposed=True)
    product = onnx.MatMul(onnx.DequantizeLinear(integers, *_UNIT_GRID), weight)
    return _with_bias(onnx, node, onnx.Mul(product, peaks))


def int4_linear(onnx: Emitter, node: Node) -> Tensor:
    weight = node["weight"].quantized
    if not is_quantized(node) or weight.bits > 4:
        return linear(onnx, node)
    if onnx.opset < INT4_OPSET:
        raise onnx.refuse(
            f"opset {onnx.opset} has no 4-bit integers", f"Set the stage's opset to {INT4_OPSET}."
        )
    scale = weight.scale.reshape(len(weight.scale), -1)
    zero_point = None
    if weight.zero_point is not None:
        zeros = weight.zero_point.reshape(scale.shape).astype(INT4)
        zero_point = _transposed(onnx, node, "zero_point", zeros)
    dequantized = onnx.DequantizeLinear(
        _transposed(onnx, node, "integers", weight.integers.astype(INT4)),
        _transposed(onnx, node, "scale", scale),
        zero_point,
        axis=0,
        block_size=weight.integers.shape[1] // scale.shape[1],
    )
    return _with_bias(onnx, node, onnx.MatMul(node["input"], dequantized))


def _transposed(onnx: Emitter, node: Node, part: str, array: Array) -> Tensor:
    name = f"{node['weight'].name}/transposed:{part}"
    return onnx.weight(name, lambda: np.ascontiguousarray(array.T))


def _with_bias(onnx: Emitter, node: Node, product: Tensor) -> Tensor:
    return product if node["bias"] is None else onnx.Add(product, node["bias"])
