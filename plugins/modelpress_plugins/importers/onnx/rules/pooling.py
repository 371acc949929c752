"""Pools. Where ATen has no such padding or dilation, the input is padded first."""

import math
from typing import Any

import onnx_ir as ir
import torch

from modelpress_plugins.importers.onnx.emitter import Emitter, Number, Tensor
from modelpress_plugins.importers.onnx.errors import Unsupported
from modelpress_plugins.importers.onnx.rules.shapes import padded
from modelpress_plugins.importers.onnx.rules.table import rule
from modelpress_plugins.importers.onnx.rules.windows import Window, window_of


def _is_atens(window: Window) -> bool:
    sides = zip(window.before, window.kernel, strict=True)
    return window.is_symmetric and all(2 * pad <= size for pad, size in sides)


def _rounds_up(ceil_mode: int, settings: dict[str, Any]) -> bool:
    return bool(ceil_mode) and not settings.get("auto_pad", "").startswith("SAME")


def _ends(x: Tensor, window: Window, rounds_up: bool) -> list[Number]:
    """The padding at the end with which the last window fits. None starts in the padding."""
    if not rounds_up:
        return window.after
    ends = []
    axes = x.shape[2:], window.before, window.after, window.extents, window.strides
    for size, before, after, extent, stride in zip(*axes, strict=True):
        last = (size + before + after - extent + stride - 1) // stride
        last = last - x.g.compute("le", size + before, last * stride)
        ends.append(last * stride + extent - size - before)
    return ends


@rule("MaxPool")
def max_pool(
    g: Emitter,
    x: Tensor,
    *,
    ceil_mode: int = 0,
    storage_order: int = 0,
    node: ir.Node,
    **settings: Any,
) -> list[Tensor]:
    window, rounds_up = window_of(x, **settings), _rounds_up(ceil_mode, settings)
    source, padding = x if x.is_float else x.to(torch.float32), window.before
    if not _is_atens(window):
        ends, fill = _ends(x, window, rounds_up), torch.finfo(source.dtype).min
        source, padding, rounds_up = padded(source, padding, ends, fill), [0] * len(padding), False
    op = f"max_pool{len(padding)}d"
    args = source, window.kernel, window.strides, padding, window.dilations, rounds_up
    if not any(output.name for output in node.outputs[1:]):
        return [g.op(op, *args).to(x.dtype)]
    if not _is_atens(window) or (storage_order and x.rank != 4):
        raise Unsupported("its indices have no rule for this padding or order")
    values, indices = g.op(f"{op}_with_indices", *args)
    batch, channels, *sizes = x.shape
    if storage_order:
        indices = indices.remainder(sizes[1]) * sizes[0] + indices.floor_divide(sizes[1])
    planes = g.arange(batch * channels).reshape([batch, channels, *[1] * len(sizes)])
    return [values.to(x.dtype), indices + planes * math.prod(sizes)]


def _means(x: Tensor, window: Window, before: list[Number], after: list[Number]) -> Tensor:
    """Of each whole window, with zeros as padding."""
    x, rank = padded(x, before, after), len(window.kernel)
    if set(window.dilations) == {1}:
        return x.g.op(f"avg_pool{rank}d", x, window.kernel, window.strides)
    share = x.g.full([1, 1, *window.kernel], 1 / math.prod(window.kernel), x.dtype)
    planes, zeros = x.flatten(0, 1).unsqueeze(1), [0] * rank
    means = planes.convolution(
        share, None, window.strides, zeros, window.dilations, False, zeros, 1
    )
    return means.reshape(x.shape[:2] + means.shape[2:])


@rule("AveragePool")
def average_pool(
    g: Emitter, x: Tensor, *, ceil_mode: int = 0, count_include_pad: int = 0, **settings: Any
) -> Tensor:
    window, rounds_up = window_of(x, **settings), _rounds_up(ceil_mode, settings)
    if _is_atens(window) and set(window.dilations) == {1}:
        args = window.kernel, window.strides, window.before, rounds_up, bool(count_include_pad)
        return g.op(f"avg_pool{len(window.kernel)}d", x, *args)
    ends = _ends(x, window, rounds_up)
    means = _means(x, window, window.before, ends)
    if count_include_pad and not rounds_up:
        return means
    counted, before = g.full([1, 1, *x.shape[2:]], 1, x.dtype), window.before
    if count_include_pad:
        counted, before = padded(counted, before, window.after, 1), [0] * len(before)
        ends = [end - after for end, after in zip(ends, window.after, strict=True)]
    return means / _means(counted, window, before, ends)


@rule("LpPool")
def lp_pool(g: Emitter, x: Tensor, *, p: int = 2, ceil_mode: int = 0, **settings: Any) -> Tensor:
    window = window_of(x, **settings)
    ends = _ends(x, window, _rounds_up(ceil_mode, settings))
    means = _means(x.abs().pow(p), window, window.before, ends)
    return (means * math.prod(window.kernel)).pow(1 / p)


@rule("GlobalAveragePool")
def global_average_pool(g: Emitter, x: Tensor) -> Tensor:
    return x.mean(list(range(2, x.rank)), True)


@rule("GlobalMaxPool")
def global_max_pool(g: Emitter, x: Tensor) -> Tensor:
    return x.amax(list(range(2, x.rank)), True)


@rule("GlobalLpPool")
def global_lp_pool(g: Emitter, x: Tensor, p: int = 2) -> Tensor:
    return x.linalg_vector_norm(p, list(range(2, x.rank)), True)


@rule("MaxUnpool")
def max_unpool(
    g: Emitter, x: Tensor, indices: Tensor, shape: Any = None, **settings: Any
) -> Tensor:
    if shape is not None:
        raise Unsupported("runtimes disagree on what its indices mean beside an output_shape")
    window = window_of(x, **settings)
    axes = zip(x.shape[2:], window.strides, window.kernel, window.before, window.after, strict=True)
    sizes = x.shape[:2] + [(n - 1) * stride + k - a - b for n, stride, k, a, b in axes]
    zeros = g.full([math.prod(sizes)], 0, x.dtype)
    return g.op("scatter.src", zeros, 0, indices.reshape([-1]), x.reshape([-1])).reshape(sizes)
