"""Convolutions of one to three axes, all as LiteRT's 2-D ones, which XNNPACK takes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from modelpress_plugins.targets.litert.layouts import channels_last
from modelpress_plugins.targets.litert.movement import cat, flipped, padded, sliced
from modelpress_plugins.targets.litert.network import Network, fixed
from modelpress_plugins.targets.litert.tensors import Tensor, known

NHWC = channels_last(4)
Ints = Sequence[int]


class Window(NamedTuple):
    """How a kernel slides along one axis."""

    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def extent(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def places(self, size: int | None) -> int | None:
        if size is None:
            return None
        return (size + self.before + self.after - self.extent) // self.stride + 1

    def is_same(self, size: int | None) -> bool:
        """Whether LiteRT's SAME padding gives these windows."""
        if size is None:
            return self.stride == 1 and (self.before, self.after) == _halves(self.extent - 1)
        count = -(-size // self.stride)
        total = max((count - 1) * self.stride + self.extent - size, 0)
        return self.places(size) == count and self.before == _halves(total)[0]

    def taps(self, x: Tensor, dim: int) -> list[Tensor]:
        """What each position of the kernel meets in a tensor that is already padded."""
        starts = range(0, self.extent, self.dilation)
        return [sliced(x, dim, at, at + 1 - self.extent or None, self.stride) for at in starts]


def _halves(total: int) -> tuple[int, int]:
    return total // 2, total - total // 2


def uses_same(x: Tensor, windows: Sequence[Window]) -> bool:
    is_padded = any(window.before or window.after for window in windows)
    return is_padded and all(map(Window.is_same, windows, x.shape[2:]))


def _convolution(
    net: Network,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
) -> Tensor:
    rows, columns, *kernel = fixed(weight.shape, "its weight")
    fixed(input.shape[1:2], "the channel axis")
    bias = bias or input.constant(np.zeros(columns * groups if transposed else rows))
    windows = list(map(Window, kernel, stride, dilation, padding, padding))
    if transposed:
        return _transposed(input, weight, bias, windows, output_padding, groups)
    return _convolve(input, weight, bias, windows, groups)


def _convolve(
    x: Tensor, weight: Tensor, bias: Tensor, windows: list[Window], groups: int
) -> Tensor:
    if len(windows) == 1:
        return _convolve(
            x.unsqueeze(2), weight.unsqueeze(2), bias, [Window(), *windows], groups
        ).squeeze(2)
    if len(windows) == 3:
        return _convolve_volume(x, weight, bias, windows, groups)
    (height, width), net = windows, x.net
    shape = (x.shape[0], *map(Window.places, windows, x.shape[2:]), weight.shape[0])
    x, is_same = Tensor(net, x.arranged(NHWC), NHWC), uses_same(x, windows)
    if not is_same:
        x = padded(x, [(window.before, window.after) for window in windows])
    options: dict[str, Any] = {
        "padding": "SAME" if is_same else "VALID",
        **{"strideH": height.stride, "dilationHFactor": height.dilation},
        **{"strideW": width.stride, "dilationWFactor": width.dilation},
    }
    outputs, inputs = fixed(weight.shape[:2], "its weight")
    if groups > 1 and inputs == 1:
        code, filters = "DEPTHWISE_CONV_2D", weight.arranged((1, 2, 3, 0))
        options["depthMultiplier"] = outputs // groups
    else:
        code, filters = "CONV_2D", weight.arranged(NHWC)
    return x.holding(net.op(code, [x.operand, filters, bias], shape, **options))


def _convolve_volume(
    x: Tensor, weight: Tensor, bias: Tensor, windows: list[Window], groups: int
) -> Tensor:
    """Each frame of the result is a sample, with the channels of all the frames that it reads."""
    depth, *plane = windows
    if plane == [Window(), Window()]:
        flat = _convolve(x.merge_axes(3), weight.merge_axes(3), bias, [depth, Window()], groups)
        return flat.split_axis(3, x.size(3), x.size(4))
    x = Tensor(x.net, x.arranged(channels_last(5)), channels_last(5))
    taps = depth.taps(padded(x, [(depth.before, depth.after), (0, 0), (0, 0)]), 2)
    frames = [tap.move(2, 1).merge_axes(0) for tap in taps]
    inputs = weight.size(1)
    joined = cat([frame.split_axis(1, groups, inputs) for frame in frames], 2).merge_axes(1)
    result = _convolve(joined, weight.move(2, 1).merge_axes(1), bias, plane, groups)
    return result.split_axis(0, x.size(0), taps[0].size(2)).move(1, 2)


def _transposed(
    x: Tensor, weight: Tensor, bias: Tensor, windows: list[Window], extra: Ints, groups: int
) -> Tensor:
    for dim, window in enumerate(windows, start=2):
        if window.dilation > 1:
            spaced = _padded_axis(weight.unsqueeze(dim + 1), dim + 1, window.dilation - 1)
            weight = sliced(spaced.merge_axes(dim), dim, 0, window.extent)
    is_inside = all(more <= window.before for more, window in zip(extra, windows, strict=True))
    if len(windows) != 2 or groups > 1 or None in x.shape or not is_inside:
        return _transposed_by_phases(x, weight, bias, windows, extra, groups)
    batch, _, *sizes = fixed(x.shape, "it")
    whole = [
        (n - 1) * window.stride + window.extent for n, window in zip(sizes, windows, strict=True)
    ]
    shape = (batch, *whole, weight.shape[1])
    inputs = [shape, weight.arranged((1, 2, 3, 0)), x.arranged(NHWC), bias]
    strides = {"strideH": windows[0].stride, "strideW": windows[1].stride}
    result = x.net.op("TRANSPOSE_CONV", inputs, shape, x.dtype, padding="VALID", **strides)
    x = Tensor(x.net, result, NHWC)
    for dim, (window, more) in enumerate(zip(windows, extra, strict=True), start=2):
        x = sliced(x, dim, window.before, more - window.before or None)
    return x


def _transposed_by_phases(
    x: Tensor, weight: Tensor, bias: Tensor, windows: list[Window], extra: Ints, groups: int
) -> Tensor:
    """y[q * stride + r] = sum over j of x[q - j] * w[j * stride + r].

    That is an ordinary convolution with a channel for each phase r, and then an interleaving.
    """
    weight = weight.split_axis(0, groups, -1).move(2, 1).merge_axes(0)
    plain, ends = [], []
    for dim, (window, more) in enumerate(zip(windows, extra, strict=True), start=2):
        stride, taps = window.stride, -(-window.extent // window.stride)
        weight = _padded_axis(weight, dim, taps * stride - window.extent)
        weight = flipped(weight.split_axis(dim, taps, stride), dim).move(dim + 1, 1).merge_axes(0)
        lacking = window.extent - window.before + more - taps * stride
        added = max(-(-lacking // stride), 0)
        plain.append(Window(taps, before=taps - 1, after=taps - 1 + added))
        ends.append(lacking - added * stride or None)
    phases = int(np.prod([window.stride for window in windows]))
    bias = (bias.unsqueeze(1) * bias.constant(np.ones(phases))).reshape(-1)
    x = _convolve(x, weight, bias, plain, groups)
    for dim in reversed(range(2, x.rank)):
        window, (channels,) = windows[dim - 2], fixed(x.shape[1:2], "the channel axis")
        x = x.split_axis(1, channels // window.stride, window.stride).move(2, dim + 1)
        x = sliced(x.merge_axes(dim), dim, window.before, ends[dim - 2])
    return x


def _unfold(
    net: Network, self: Tensor, kernel_size: Ints, dilation: Ints, padding: Ints, stride: Ints
) -> Tensor:
    down, across = map(Window, kernel_size, stride, dilation)
    x, dim = padded(self, [(size, size) for size in padding]), self.rank - 2
    taps = [tap for rows in down.taps(x, dim) for tap in across.taps(rows, dim + 1)]
    return cat([tap.merge_axes(dim).unsqueeze(dim) for tap in taps], dim).merge_axes(dim - 1)


def _fold(
    net: Network,
    self: Tensor,
    output_size: Sequence[Any],
    kernel_size: Ints,
    dilation: Ints,
    padding: Ints,
    stride: Ints,
) -> Tensor:
    """A transposed convolution of each channel's patches, with a one at each tap's place."""
    sizes = fixed(tuple(map(known, output_size)), "its result")
    windows = list(map(Window, kernel_size, stride, dilation, padding, padding))
    taps = int(np.prod(kernel_size))
    spans = [
        divmod(n + 2 * w.before - w.extent, w.stride) for n, w in zip(sizes, windows, strict=True)
    ]
    patches = self.reshape(-1, taps, *(steps + 1 for steps, _ in spans))
    weight = self.constant(np.eye(taps).reshape(taps, 1, *kernel_size))
    planes = _transposed(
        patches, weight, self.constant([0]), windows, [rest for _, rest in spans], 1
    )
    return planes.reshape(*self.sizes()[:-2], self.size(-2) // taps, *sizes)


def _padded_axis(x: Tensor, dim: int, after: int) -> Tensor:
    return padded(x, [(0, after), *[(0, 0)] * (x.rank - dim - 1)])


RULES: dict[str, Any] = {
    "convolution": _convolution,
    "aten::im2col": _unfold,
    "aten::col2im": _fold,
}
