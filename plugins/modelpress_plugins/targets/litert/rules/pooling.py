"""Pooling over one to three axes."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from modelpress.api import Value
from modelpress_plugins.targets.litert.movement import (
    bordered,
    cat,
    on_axis,
    padded,
    positions,
    reduced,
    sliced,
)
from modelpress_plugins.targets.litert.network import Network
from modelpress_plugins.targets.litert.rules.convolution import NHWC, Ints, Window, uses_same
from modelpress_plugins.targets.litert.tensors import Tensor


def _windows(
    x: Tensor, kernel: Ints, stride: Ints, dilation: Ints, padding: Ints, ceil_mode: bool
) -> list[Window]:
    """Ceil mode is more padding at the end, but never enough for a window of padding alone."""
    windows = []
    for size, window in zip(
        x.shape[2:], map(Window, kernel, stride, dilation, padding), strict=True
    ):
        ceiled = min(window.before + window.stride, window.extent) - 1
        window = window._replace(after=ceiled if ceil_mode else window.before)
        if size is not None:
            unread = (size + window.before + window.after - window.extent) % window.stride
            window = window._replace(after=max(window.after - unread, 0))
        windows.append(window)
    return windows


def _pool(code: str, x: Tensor, windows: Sequence[Window], padding: str = "VALID") -> Tensor:
    """Unless `padding` is SAME, the tensor must be padded already."""
    if len(windows) == 1:
        return _pool(code, x.unsqueeze(2), [Window(), *windows], padding).squeeze(2)
    if len(windows) == 3:
        frames = _pool(code, x.move(2, 1).merge_axes(0), windows[1:], padding)
        pixels = frames.split_axis(0, x.size(0), x.size(2)).move(1, 2).merge_axes(3)
        pooled = _pool(code, pixels, [windows[0], Window()], padding)
        return pooled.split_axis(3, frames.size(2), frames.size(3))
    if all(window.kernel == window.stride == 1 for window in windows):
        return x
    height, width = (w if padding == "SAME" else w._replace(before=0, after=0) for w in windows)
    shape = (x.shape[0], height.places(x.shape[2]), width.places(x.shape[3]), x.shape[1])
    options: dict[str, Any] = {
        **{"filterHeight": height.kernel, "strideH": height.stride},
        **{"filterWidth": width.kernel, "strideW": width.stride},
    }
    return Tensor(
        x.net, x.net.op(code, [x.arranged(NHWC)], shape, padding=padding, **options), NHWC
    )


def _sides(windows: Sequence[Window]) -> list[tuple[int, int]]:
    return [(window.before, window.after) for window in windows]


def _is_rectified(value: Value) -> bool:
    node = value.producer
    if node is not None and node.op in ("fake_quantize", "max_pool"):
        return _is_rectified(node["input"])
    return node is not None and (node.op == "relu" or (node.op == "clamp" and node["min"] == 0))


def _max_pool(
    net: Network,
    input: Tensor,
    kernel_size: Ints,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    ceil_mode: bool,
) -> Tensor:
    x, windows = input, _windows(input, kernel_size, stride, dilation, padding, ceil_mode)
    if max(dilation) > 1 or x.dtype != "float32":
        x = padded(x, _sides(windows), -math.inf if x.dtype == "float32" else np.iinfo(x.dtype).min)
        for dim, window in enumerate(windows, start=2):
            x = functools.reduce(lambda a, b: a.through("MAXIMUM", b), window.taps(x, dim))
        return x
    if uses_same(x, windows):
        return _pool("MAX_POOL_2D", x, windows, "SAME")
    # XNNPACK pads only with zeros. Copies of the edge change no maximum either.
    if _is_rectified(net.node["input"]):
        return _pool("MAX_POOL_2D", padded(x, _sides(windows)), windows)
    for dim, window in enumerate(windows, start=2):
        x = bordered(x, dim, window.before, window.after, "replicate")
    return _pool("MAX_POOL_2D", x, windows)


def _avg_pool(
    net: Network,
    input: Tensor,
    kernel_size: Ints,
    stride: Ints,
    padding: Ints,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> Tensor:
    """The mean with zeros for padding, and then a factor where fewer elements count."""
    x = input.to("float32")
    windows = _windows(x, kernel_size, stride, [1] * len(stride), padding, ceil_mode)
    mean = _pool("AVERAGE_POOL_2D", padded(x, _sides(windows)), windows)
    if divisor_override:
        return mean * (math.prod(kernel_size) / divisor_override)
    factors = []
    for dim, window in enumerate(windows, start=2):
        counted = window.before * count_include_pad
        if max(window.before, window.after) > counted:
            starts = positions(net, mean.size(dim)) * window.stride - window.before
            ends = (starts + window.kernel).clip(None, x.size(dim) + counted)
            counts = (ends - starts.clip(-counted, None)).to("float32")
            factors.append(on_axis(window.kernel / counts, dim, x.rank))
    return mean * functools.reduce(lambda a, b: a * b, factors) if factors else mean


def _adaptive(pool: str, reduction: str, net: Network, input: Tensor, output_size: Ints) -> Tensor:
    x = input
    if set(output_size) == {1}:
        return reduced(reduction, x, range(2, x.rank))
    pairs = list(zip(x.shape[2:], output_size, strict=True))
    if all(size and size % bins == 0 for size, bins in pairs):
        return _pool(pool, x, [Window(n // bins, n // bins) for n, bins in pairs if n])
    for dim, bins in enumerate(output_size, start=2):
        size = x.size(dim)
        if size != bins:
            spans = [(size * i // bins, (size * (i + 1) + (bins - 1)) // bins) for i in range(bins)]
            x = cat([reduced(reduction, sliced(x, dim, *span), [dim]) for span in spans], dim)
    return x


RULES: dict[str, Any] = {
    "max_pool": _max_pool,
    "avg_pool": _avg_pool,
    "adaptive_avg_pool": functools.partial(_adaptive, "AVERAGE_POOL_2D", "MEAN"),
    "adaptive_max_pool": functools.partial(_adaptive, "MAX_POOL_2D", "REDUCE_MAX"),
}
