"""Convolutions, matrix products and attention."""

from collections.abc import Callable
from typing import Any

import numpy as np

from modelpress.api import Node, Value, is_quantized
from modelpress_plugins.targets.onnx.emitter import Emitter, Rule, Tensor
from modelpress_plugins.targets.onnx.placement import SAME_GRID
from modelpress_plugins.targets.onnx.rules import arithmetic
from modelpress_plugins.targets.onnx.rules.dtypes import is_float
from modelpress_plugins.targets.onnx.rules.rounding import reads_integers, stored

_TRANSPARENT = SAME_GRID | {"pad", "relu", "clamp", "expand"}


def convolve(onnx: Emitter, node: Node, bias: Tensor | None, x: Tensor | None = None) -> Tensor:
    operands = x or node["input"], stored(onnx, node, "weight"), bias
    attributes: dict[str, Any] = {
        "strides": node["stride"],
        "pads": node["padding"] * 2,
        "dilations": node["dilation"],
        "group": node["groups"],
    }
    if node["weight"].type.is_static:
        attributes["kernel_shape"] = list(node["weight"].shape[2:])
    if not node["transposed"]:
        return onnx.Conv(*operands, **attributes)
    extra, strides, producer = node["output_padding"], node["stride"], node["input"].producer
    steps = [size // stride for size, stride in zip(extra, strides, strict=True)]
    if not any(steps) and not (producer and producer.op == "pad"):
        return onnx.ConvTranspose(*operands, output_padding=extra, **attributes)
    # torch also allows an output padding up to the dilation. Zeros after the input give as much.
    padded = onnx.Pad(operands[0], [0] * (len(steps) + 4) + steps)
    rest = [size % stride for size, stride in zip(extra, strides, strict=True)]
    # Cropped apart, since OpenVINO would take the Pad off the padding without minding the stride.
    del attributes["pads"]
    whole = onnx.ConvTranspose(padded, *operands[1:], output_padding=rest, **attributes)
    ends = [-pad or np.iinfo("int64").max for pad in node["padding"]]
    return onnx.Slice(whole, node["padding"], ends, list(range(2, 2 + len(ends))))


def linear(onnx: Emitter, node: Node, x: Tensor | None = None) -> Tensor:
    x, rank, bias = x or node["input"], node["input"].rank, stored(onnx, node, "bias")
    if rank == 2 and is_float(node["input"]):
        return onnx.Gemm(x, stored(onnx, node, "weight"), bias, transB=1)
    product = onnx.MatMul(x, stored(onnx, node, "weight", transposed=True))
    if bias is not None and is_quantized(node) and reads_integers(node):
        # With a flat bias ONNX Runtime would make a Gemm of the two, and run that in float.
        bias = onnx.Reshape(bias, [*[1] * (rank - 1), -1])
    return product if bias is None else onnx.Add(product, bias)


def _shielded(onnx: Emitter, node: Node) -> Tensor:
    """The layer's input, copied if it is a quantizer's result and the layer computes in float.

    ONNX Runtime would otherwise round the weights itself, by one scale, and run an int8 kernel. It
    sees through ops that only move data, and removes an Identity, but not a Sum of one term.
    """
    source = node["input"].producer
    while source is not None and source.op in _TRANSPARENT:
        source = source.inputs[0].producer
    is_rounded = source is not None and source.op == "fake_quantize"
    return onnx.Sum(node["input"]) if is_rounded and not is_quantized(node) else node["input"]


def _mul(onnx: Emitter, node: Node) -> Tensor:
    """Gains that were folded multiply a layer's integer weights."""
    if isinstance(node["input"], Value) and node["input"].quantized:
        return onnx.Mul(stored(onnx, node, "input"), node["other"])
    return arithmetic.RULES["mul"](onnx, node)


def _hides_no_row(mask: Value) -> bool:
    if mask.data is not None:
        return not np.isneginf(mask.data).all(-1).any()
    node = mask.producer
    return bool(node and node.op == "clamp" and node["min"] is not None and node["min"] > -np.inf)


def attention(onnx: Emitter, node: Node, softmax: Callable[..., Tensor] | None = None) -> Tensor:
    """ONNX Runtime takes the transposition and the scale into the first product."""
    query, value, mask = node["query"], node["value"], node["attn_mask"]
    scores = onnx.MatMul(query, onnx.Transpose(node["key"], perm=[0, 1, 3, 2]))
    scores = onnx.Mul(scores, onnx.constant(node["scale"], query.dtype))

    def attend(scores: Tensor) -> Tensor:
        return onnx.MatMul((softmax or onnx.Softmax)(scores, axis=3), value)

    if mask is None:
        return attend(scores)
    if _hides_no_row(mask):
        return attend(onnx.Add(scores, mask))
    # Softmax makes NaN of a fully masked row, where torch gives zeros. Working on the mask, which
    # layers share, costs less than searching the weights for NaN.
    zero = onnx.constant(0, mask.dtype)
    visible = onnx.cast(onnx.Greater(mask, onnx.constant(-np.inf, mask.dtype)), mask.dtype)
    sees_any = onnx.reduce("ReduceMax", visible, [mask.rank - 1], keepdim=True)
    finite = onnx.Where(onnx.Equal(sees_any, zero), zero, mask)
    return onnx.Mul(attend(onnx.Add(scores, finite)), sees_any)


RULES: dict[str, Rule] = {
    "convolution": lambda onnx, node: convolve(onnx, node, stored(onnx, node, "bias")),
    "linear": linear,
    "matmul": lambda onnx, node: onnx.MatMul(node["input"], node["other"]),
    "scaled_dot_product_attention": attention,
}

BESIDE_QUANTIZERS: dict[str, Rule] = {
    "convolution": lambda onnx, node: convolve(
        onnx, node, stored(onnx, node, "bias"), _shielded(onnx, node)
    ),
    "linear": lambda onnx, node: linear(onnx, node, _shielded(onnx, node)),
    "mul": _mul,
}
"""For ONNX Runtime under a static scheme."""
