"""Rules that take the place of the onnx target's, where OpenVINO needs another spelling."""

from functools import partial

import numpy as np

from modelpress.api import Node, Value
from modelpress_plugins.targets.onnx.emitter import Emitter, Rule, Tensor
from modelpress_plugins.targets.onnx.rules import arithmetic, products, regions
from modelpress_plugins.targets.onnx.rules.dtypes import is_float, narrowed, wide_dtype, widened
from modelpress_plugins.targets.onnx.rules.indexing import cut_to_index
from modelpress_plugins.targets.onnx.rules.pooling import pool_averages, window_means
from modelpress_plugins.targets.onnx.rules.reductions import reduction
from modelpress_plugins.targets.onnx.rules.rounding import stored

DOMAIN = "org.openvinotoolkit"


def fake_quantize(onnx: Emitter, node: Node) -> Tensor:
    """OpenVINO's own quantizer, which its int8 transformations start from."""
    first, last = node["quant_min"], node["quant_max"]
    ends = [np.float32((end - node["zero_point"]) * node["scale"]) for end in (first, last)]
    return onnx.FakeQuantize(node["input"], *ends, *ends, levels=last - first + 1, domain=DOMAIN)


def convolution(onnx: Emitter, node: Node) -> Tensor:
    """OpenVINO would shape the bias after the result, and with dynamic sizes then misplace it."""
    result, bias = products.convolve(onnx, node, None), node["bias"]
    if bias is None:
        return result
    return onnx.Add(result, onnx.Reshape(bias, [1, -1, *[1] * len(node["stride"])]))


def linear(onnx: Emitter, node: Node) -> Tensor:
    """Tied integers are transposed last: OpenVINO then stores them once, and runs them in int8."""
    weight = node["weight"]
    if weight.quantized is None or len(weight.users) == 1 or node["input"].rank == 2:
        return products.linear(onnx, node)
    product = onnx.MatMul(node["input"], onnx.Transpose(stored(onnx, node, "weight"), perm=[1, 0]))
    return product if node["bias"] is None else onnx.Add(product, node["bias"])


def avg_pool(onnx: Emitter, node: Node) -> Tensor:
    """OpenVINO's int8 pool pads with the integer 0, whatever the zero point.

    So leave the padding out, and scale by what the same pool makes of ones.
    """
    assert node.block is not None
    x = node["input"]
    counts_padding = node["count_include_pad"] and any(node["padding"])
    scheme = node.block.graph.scheme
    if not (scheme and scheme.static) or not (counts_padding or node["divisor_override"]):
        return pool_averages(onnx, node, x)
    sizes = [onnx.size(x, dim) for dim in range(2, x.rank)]
    ones = onnx.Expand(onnx.constant(1, x.dtype), [1, 1, *sizes])
    return onnx.Mul(window_means(onnx, node, x, False), pool_averages(onnx, node, ones))


def softmax(onnx: Emitter, node: Node) -> Tensor:
    return _softmax(onnx, node["input"], node["dim"], _fuses_safely(node, node["input"]))


def attention(onnx: Emitter, node: Node) -> Tensor:
    safe = _fuses_safely(node, node["query"])
    return products.attention(onnx, node, partial(_softmax, onnx, fusable=safe))


def _fuses_safely(node: Node, rows: Value) -> bool:
    """OpenVINO's fused attention overwrites a query of the result's fixed shape.

    With as many heads as tokens it does so even if only one of the two is transposed.
    """
    assert node.block is not None
    if rows.rank < 3:
        return True
    heads, tokens = rows.shape[-3:-1]
    if heads is None or tokens is None:
        return bool(node.block.graph.dims)
    return heads != tokens


def _softmax(onnx: Emitter, x: Tensor, axis: int, fusable: bool) -> Tensor:
    return onnx.Softmax(x, axis=axis) if fusable else onnx.Exp(onnx.LogSoftmax(x, axis=axis))


def hardsigmoid(onnx: Emitter, node: Node) -> Tensor:
    """This spelling joins a convolution, where HardSigmoid is a slow kernel of its own."""
    zero, three, six = (onnx.constant(number, node.output.dtype) for number in (0, 3, 6))
    return onnx.Div(onnx.Clip(onnx.Add(node["input"], three), zero, six), six)


def gather(onnx: Emitter, node: Node) -> Tensor:
    """OpenVINO drops a Slice before GatherElements, then refuses the shapes. A Pad hides it."""
    x, dim = node["input"], node["dim"]
    pads = [int(index == x.rank + dim) for index in range(2 * x.rank)]
    padded = onnx.Pad(onnx.cast(cut_to_index(onnx, node), wide_dtype(x)), pads)
    return narrowed(onnx, onnx.GatherElements(padded, node["index"], axis=dim), x)


def extreme(onnx: Emitter, node: Node) -> Tensor:
    """OpenVINO starts from the last finite number, which wins over a row of infinities."""
    x, result = node["input"], reduction(onnx, node)
    magnitudes = node.op == "amax" and x.producer is not None and x.producer.op == "abs"
    if magnitudes or not (is_float(x) and x.rank and node["dims"]):
        return result
    infinity = onnx.constant(-np.inf if node.op == "amax" else np.inf, x.dtype)
    infinite = onnx.cast(onnx.Equal(x, infinity), "float32")
    only_infinite = onnx.reduce("ReduceMin", infinite, node["dims"], node["keepdim"])
    return onnx.Where(onnx.cast(only_infinite, "bool"), infinity, result)


def division(onnx: Emitter, node: Node) -> Tensor:
    """OpenVINO divides integers in float32. Dividing what is left over restores the low bits."""
    if is_float(node.output) or node.output.rank == 0:
        return arithmetic.RULES[node.op](onnx, node)
    a, b = widened(onnx, node["input"]), widened(onnx, node["other"])
    dividend, divisor = (onnx.Abs(a), onnx.Abs(b)) if node.op == "fmod" else (a, b)
    rough = onnx.Div(dividend, divisor)
    left = onnx.Sub(dividend, onnx.Mul(rough, divisor))
    result = onnx.Mod(left, divisor)
    if node.op == "floor_divide":
        result = onnx.Add(rough, onnx.Div(onnx.Sub(left, result), divisor))
    elif node.op == "fmod":
        result = onnx.Mul(onnx.Sign(a), result)
    return narrowed(onnx, result, node.output)


def roi_align(onnx: Emitter, node: Node) -> Tensor:
    """A box without area has no adaptive samples. Torch then gives 0, and OpenVINO 0 / 0."""
    if not node["aligned"] or node["sampling_ratio"] > 0:
        return regions.roi_align(onnx, node)
    number = partial(onnx.constant, dtype=node.output.dtype)
    corners = regions.corners_of(onnx, node)
    scaled = onnx.Sub(onnx.Mul(corners, number(node["spatial_scale"])), number(0.5))
    left, top, right, bottom = (onnx.Gather(scaled, [index], axis=1) for index in range(4))
    has_area = onnx.And(onnx.Less(left, right), onnx.Less(top, bottom))
    result = regions.roi_align(onnx, node, onnx.Where(has_area, corners, number([0, 0, 1, 1])))
    return onnx.Where(onnx.Unsqueeze(has_area, [2, 3]), result, number(0))


RULES: dict[str, Rule] = {
    "fake_quantize": fake_quantize,
    "convolution": convolution,
    "linear": linear,
    "avg_pool": avg_pool,
    "softmax": softmax,
    "scaled_dot_product_attention": attention,
    "hardsigmoid": hardsigmoid,
    "gather": gather,
    "torchvision::roi_align": roi_align,
    **dict.fromkeys(("amax", "amin"), extreme),
    **dict.fromkeys(("floor_divide", "remainder", "fmod"), division),
}
