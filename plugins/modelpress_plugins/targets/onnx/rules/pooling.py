"""Pooling. Runtimes and opsets disagree about `ceil_mode`, so it is written as padding."""

import functools
import math

import numpy as np

from modelpress.api import Node
from modelpress_plugins.targets.onnx.emitter import Emitter, Rule, Tensor
from modelpress_plugins.targets.onnx.rules.dtypes import is_float


def _end_padding(node: Node) -> list[int]:
    """The padding after each axis with which rounding down gives torch's windows.

    In ceil mode a window may overhang the padding by up to stride - 1, but must start inside the
    input or the padding before it. Both bounds hold at any size.
    """
    if not node["ceil_mode"]:
        return node["padding"]
    ends = []
    for axis, size in enumerate(node["input"].shape[2:]):
        kernel, stride, pad = (node[name][axis] for name in ("kernel_size", "stride", "padding"))
        span = (kernel - 1) * (node["dilation"][axis] if "dilation" in node.args else 1) + 1
        end = min(pad + stride - 1, span - 1)
        unused = (size + pad + end - span) % stride if isinstance(size, int) else 0
        ends.append(max(pad, end - unused))
    return ends


def max_pool(onnx: Emitter, node: Node) -> Tensor:
    x, starts, ends = node["input"], node["padding"], _end_padding(node)
    dtype = x.dtype if is_float(x) else "float64"
    source, pads = onnx.cast(x, dtype), starts + ends
    if any(pad >= kernel for pad, kernel in zip(pads, node["kernel_size"] * 2, strict=True)):
        # ONNX Runtime compares padding with the kernel's size, forgetting its dilation.
        source = onnx.Pad(source, [0, 0, *starts, 0, 0, *ends], onnx.constant(-np.inf, dtype))
        pads = [0] * len(pads)
    result = onnx.MaxPool(
        source,
        kernel_shape=node["kernel_size"],
        strides=node["stride"],
        dilations=node["dilation"],
        pads=pads,
    )
    return result if is_float(x) else onnx.cast(result, x.dtype)


def window_means(onnx: Emitter, node: Node, source: Tensor, count_padding: bool) -> Tensor:
    return onnx.AveragePool(
        source,
        kernel_shape=node["kernel_size"],
        strides=node["stride"],
        pads=node["padding"] + _end_padding(node),
        count_include_pad=int(count_padding),
    )


def pool_averages(onnx: Emitter, node: Node, source: Tensor) -> Tensor:
    """The node's pooling, of any tensor with its input's spatial sizes."""
    x, starts, ends = node["input"], node["padding"], _end_padding(node)
    kernel, divisor = node["kernel_size"], node["divisor_override"]
    average = functools.partial(window_means, onnx, node, source)
    if divisor is not None:
        return onnx.Mul(average(True), onnx.constant(math.prod(kernel) / divisor, x.dtype))
    if not node["count_include_pad"] or not any(starts):
        return average(False)
    if ends == starts:
        return average(True)
    # torch counts the padding but not the overhang. Divide by the share of each window that is
    # counted; an explicit Pad would be fused back into the pool by runtimes.
    result = average(True)
    for axis, (size, stride, pad) in enumerate(zip(kernel, node["stride"], starts, strict=True)):
        padded = onnx.Add([onnx.size(x, axis + 2)], [2 * pad])
        last = onnx.Add(padded, [ends[axis] - pad - size + 1])
        offsets = onnx.Range(np.int64(0), onnx.Squeeze(last, [0]), np.int64(stride))
        counted = onnx.cast(onnx.Min(onnx.Sub(padded, offsets), [size]), x.dtype)
        factors = onnx.Div(onnx.constant(size, x.dtype), counted)
        result = onnx.Mul(result, onnx.Reshape(factors, [-1, *[1] * (len(kernel) - 1 - axis)]))
    return result


def adaptive_pool(onnx: Emitter, node: Node) -> Tensor:
    x, counts, kind = node["input"], node["output_size"], _ADAPTIVE[node.op]
    if set(counts) == {1}:
        return getattr(onnx, f"Global{kind}Pool")(x)
    sizes = list(zip(x.shape[2:], counts, strict=True))
    if all(isinstance(size, int) and size % count == 0 for size, count in sizes):
        kernel = [size // count for size, count in sizes]
        return getattr(onnx, f"{kind}Pool")(x, kernel_shape=kernel, strides=kernel)
    result = x
    for axis, (size, count) in enumerate(sizes, start=2):
        if size != count:
            result = _pool_unevenly(onnx, node, result, axis, count)
    return result


def _pool_unevenly(onnx: Emitter, node: Node, source: Tensor, axis: int, count: int) -> Tensor:
    """Gather window i, from floor(i * size / count) to ceil((i + 1) * size / count), and reduce."""
    x = node["input"]
    size, windows = onnx.size(x, axis), np.arange(count)[:, None]
    starts = onnx.Div(onnx.Mul(windows, size), count)
    ends = onnx.Div(onnx.Add(onnx.Mul(windows + 1, size), count - 1), count)
    lengths = onnx.Sub(ends, starts)
    offsets = onnx.Range(0, onnx.reduce("ReduceMax", lengths, [0, 1], keepdim=False), 1)
    # A short window repeats its last element.
    taken = onnx.Gather(source, onnx.Min(onnx.Add(starts, offsets), onnx.Sub(ends, 1)), axis=axis)
    if node.op == "adaptive_max_pool":
        return onnx.reduce("ReduceMax", taken, [axis + 1], keepdim=False)
    weights = onnx.Div(onnx.cast(onnx.Less(offsets, lengths), x.dtype), onnx.cast(lengths, x.dtype))
    weights = onnx.Reshape(weights, [count, -1, *[1] * (x.rank - 1 - axis)])
    return onnx.reduce("ReduceSum", onnx.Mul(taken, weights), [axis + 1], keepdim=False)


_ADAPTIVE = {"adaptive_avg_pool": "Average", "adaptive_max_pool": "Max"}

RULES: dict[str, Rule] = {
    "max_pool": max_pool,
    "avg_pool": lambda onnx, node: pool_averages(onnx, node, node["input"]),
    **dict.fromkeys(_ADAPTIVE, adaptive_pool),
}
