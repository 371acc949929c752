"""Convolutions. All but transposed 3-D ones become 2-D, which ncnn tunes and has in int8."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from modelpress_plugins.targets.ncnn import int8
from modelpress_plugins.targets.ncnn.data_movement import (
    concat,
    crop,
    move_axis,
    pad_axis,
    samples,
    split,
    strided,
)
from modelpress_plugins.targets.ncnn.layers import Tagged
from modelpress_plugins.targets.ncnn.layouts import replaced
from modelpress_plugins.targets.ncnn.network import Network, Tensor
from modelpress_plugins.targets.ncnn.sizes import (
    Inexpressible,
    NeedsFixedSize,
    WindowAxis,
    window_axes,
)


class Filter(NamedTuple):
    weight: Tensor
    bias: Tensor | None
    groups: int


# The ids of kernel, stride, padding before, padding after and dilation, for w, h and d.
_IDS = ((1, 3, 4, 15, 2), (11, 13, 14, 16, 12), (21, 23, 24, 17, 22))
_OUTPUT_PADDING_IDS = (18, 19, 20)
_DYNAMIC_WEIGHT, _DYNAMIC_TRANSPOSED_WEIGHT = 19, 28


def _window_params(axes: Sequence[WindowAxis]) -> dict[int, Any]:
    pairs = zip(_IDS, reversed(axes), strict=False)
    return {id: int(item) for ids, axis in pairs for id, item in zip(ids, axis, strict=True)}


def _convolution(
    net: Network,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    transposed: bool,
    output_padding: list[int],
    groups: int,
    **window: Any,
) -> Tensor:
    axes = window_axes(list(weight.shape[2:]), **window)
    late_bias = bias is not None and (bias.data is None or weight.data is None)
    filter = Filter(weight, None if late_bias else bias, groups)
    if transposed:
        result = _transposed(input, filter, axes, output_padding)
    else:
        convolve = (_conv1d, _conv2d, _conv3d)[len(axes) - 1]
        result = convolve(int8.unrounded_input(net) or input, filter, axes)
    return result + bias.reshape(-1, *[1] * len(axes)) if bias and late_bias else result


def _conv1d(x: Tensor, filter: Filter, axes: Sequence[WindowAxis]) -> Tensor:
    result = _conv2d(x.reshape(*x.shape[:2], 1, x.shape[2]), filter, [WindowAxis(), *axes])
    return result.reshape(*result.shape[:2], result.shape[3])


def _conv2d(x: Tensor, filter: Filter, axes: Sequence[WindowAxis]) -> Tensor:
    return move_axis(_conv_frames(move_axis(x, 0, 1), filter, axes), 0, 1)


def _conv3d(x: Tensor, filter: Filter, axes: Sequence[WindowAxis]) -> Tensor:
    """The filter's taps in depth become input channels, and each depth of the result a frame."""
    depth, *plane = axes
    batch, channels, size, height, width = x.shape
    count = depth.windows(size)
    if plane == [WindowAxis(), WindowAxis()]:
        flat = x.reshape(batch, channels, size, height * width)
        result = _conv2d(flat, filter, [depth, WindowAxis()])
        return result.reshape(*result.shape[:3], height, width)
    x = pad_axis(x, 2, depth.before, depth.after)
    taps = [strided(x, 2, tap * depth.dilation, count, depth.stride) for tap in range(depth.kernel)]
    stacked = concat(taps, 2).reshape(batch, channels * depth.kernel, count, height, width)
    frames = move_axis(stacked, 0, 1).reshape(stacked.shape[1], batch * count, height, width)
    result = _conv_frames(frames, filter, plane)
    return move_axis(result.reshape(*replaced(result.shape, 1, batch, count)), 0, 1)


def _conv_frames(x: Tensor, filter: Filter, axes: Sequence[WindowAxis]) -> Tensor:
    """Convolve (c, frames, h, w), as one tall image in which each frame has its own padding."""
    rows, columns = axes
    channels, frames, height, width = x.shape
    if frames == 1:
        result = _conv_image(x.reshape(channels, height, width), filter, axes)
        return result.reshape(*replaced(result.shape, 0, result.shape[0], 1))
    steps = (height + (rows.before + rows.after + rows.stride - 1)) // rows.stride
    x = pad_axis(x, 2, rows.before, steps * rows.stride - height - rows.before)
    tall = x.reshape(channels, frames * steps * rows.stride, width)
    result = _conv_image(tall, filter, [rows._replace(before=0, after=rows.extent - 1), columns])
    result = result.reshape(*replaced(result.shape, 1, frames, steps))
    return crop(result, 2, 0, rows.windows(height))


def _conv_image(x: Tensor, filter: Filter, axes: Sequence[WindowAxis]) -> Tensor:
    net, (weight, bias, groups) = x.net, filter
    out_channels = weight.shape[0]
    type = "Convolution" if groups == 1 else "ConvolutionDepthWise"
    layout = (out_channels, *map(WindowAxis.windows, axes, x.shape[1:]))
    params = {0: out_channels, **_window_params(axes), 6: math.prod(weight.shape)}
    params |= {7: groups} if groups > 1 else {}
    inputs = [x.view(x.shape)]
    if weight.data is None:
        kernels = weight.reshape(out_channels, -1, axes[0].kernel, axes[1].kernel)
        inputs.append(kernels.view(kernels.shape))
        return net.layer(type, inputs, layout, params | {6: 0, _DYNAMIC_WEIGHT: 1})
    biases = [] if bias is None else [bias.array]
    params[5] = len(biases)
    if int8.unrounded_input(net) is None:
        return net.layer(type, inputs, layout, params, [Tagged(weight.data), *biases])
    if groups == 1 or groups == out_channels == x.shape[0]:
        return int8.layer(net, type, inputs, layout, params, biases)
    # ncnn's grouped int8 kernel has only one scale per group, and on x86 it gives garbage where
    # a group's outputs are a multiple of 8.
    share, results = out_channels // groups, []
    params |= {0: share, 6: params[6] // params.pop(7)}
    for group, part in enumerate(split(x, 0, [x.shape[0] // groups] * groups)):
        rows, inputs = slice(group * share, (group + 1) * share), [part.view(part.shape)]
        own = replaced(layout, 0, share)
        results.append(int8.layer(net, "Convolution", inputs, own, params, biases, rows))
    return concat(results, 0)


def _transposed(
    x: Tensor, filter: Filter, axes: list[WindowAxis], output_padding: list[int]
) -> Tensor:
    weight, bias, groups = filter
    if weight.data is None and len(axes) == 3:
        raise Inexpressible("a transposed 3-D convolution needs constant weights")
    in_channels, per_group, *kernel = weight.shape
    sizes = [
        size * axis.stride + (axis.extent - axis.stride - axis.before - axis.after + extra)
        for size, axis, extra in zip(x.shape[2:], axes, output_padding, strict=True)
    ]
    flat = (1,) * (len(axes) == 1)
    params = {0: per_group * groups, **_window_params([WindowAxis()] * len(flat) + axes)}
    params.update(zip(_OUTPUT_PADDING_IDS, [*output_padding[::-1], *[0] * len(flat)], strict=False))
    params |= {7: groups} if groups > 1 else {}
    type = f"Deconvolution{'DepthWise' * (groups > 1)}{'3D' * (len(axes) == 3)}"
    weights: list[Any] = []
    if weight.data is None:
        params[_DYNAMIC_TRANSPOSED_WEIGHT] = 1
    else:
        params |= {5: int(bias is not None), 6: weight.data.size}
        ordered = weight.data.reshape(groups, -1, per_group, *kernel).swapaxes(1, 2)
        weights = [Tagged(ordered), *([] if bias is None else [bias.array])]
    kernels = [] if weights else [weight.view((in_channels, per_group, *flat, *kernel))]
    layout, shape, results = (params[0], *flat, *sizes), (1, params[0], *sizes), []
    for sample in samples(x):
        inputs = [sample.view((in_channels, *flat, *x.shape[2:])), *kernels]
        results.append(x.net.layer(type, inputs, layout, params, weights, shape))
    return concat(results, 0)


def _fold(net: Network, self: Tensor, output_size: list[int], **window: Any) -> Tensor:
    """Summing overlapping patches is a transposed convolution that puts each tap in its place."""
    if not all(isinstance(size, int) for size in output_size):
        raise NeedsFixedSize("it folds only into a fixed size")
    if self.rank == 2:
        return _fold(net, self.reshape(1, *self.shape), output_size, **window).reshape(
            -1, *output_size
        )
    axes, taps = window_axes(**window), math.prod(window["kernel_size"])
    channels, counts = int(self.shape[1]) // taps, list(map(WindowAxis.windows, axes, output_size))
    weight = np.tile(np.eye(taps), (channels, 1)).reshape(-1, 1, *window["kernel_size"])
    pairs = zip(axes, output_size, strict=True)
    unreached = [(size + 2 * axis.before - axis.extent) % axis.stride for axis, size in pairs]
    filter = Filter(net.constant(weight), None, channels)
    return _transposed(self.reshape(*self.shape[:2], *counts), filter, axes, unreached)


def _deformable(
    net: Network,
    input: Tensor,
    weight: Tensor,
    offset: Tensor,
    mask: Tensor,
    bias: Tensor,
    groups: int,
    offset_groups: int,
    use_mask: bool,
    **window: int,
) -> Tensor:
    """DeformableConv2D has no groups: each run of channels that shares both kinds gets a layer."""
    if weight.data is None:
        raise Inexpressible("a deformable convolution needs constant weights")
    stride, padding, dilation = (
        [window[f"{key}_{axis}"] for axis in "hw"] for key in ("stride", "pad", "dilation")
    )
    axes = window_axes(list(weight.shape[2:]), stride, padding, dilation=dilation)
    parts = math.lcm(groups, offset_groups)
    channels, per_group = int(input.shape[1]) // parts, parts // groups
    filters = [
        part for rows in np.split(weight.data, groups) for part in np.split(rows, per_group, 1)
    ]
    layout = (len(filters[0]), *offset.shape[2:])
    params = {0: layout[0], **_window_params(axes), 6: filters[0].size}
    results = []
    for image, *fields in zip(*map(samples, [input, offset, *[mask] * use_mask]), strict=True):
        shared = [split(x, 1, [x.shape[1] // offset_groups] * offset_groups) for x in fields]
        sums = []
        for number, part in enumerate(split(image, 1, [channels] * parts)):
            own = [part, *(field[number * offset_groups // parts] for field in shared)]
            inputs, weights = [x.view(x.shape[1:]) for x in own], [Tagged(filters[number])]
            sums.append(net.layer("DeformableConv2D", inputs, layout, params, weights))
        totals = [sum(sums[at + 1 : at + per_group], sums[at]) for at in range(0, parts, per_group)]
        results.append(concat(totals, 0))
    return concat(results, 0).reshape(input.shape[0], weight.shape[0], *layout[1:]) + bias.reshape(
        -1, 1, 1
    )


RULES: dict[str, Any] = {
    "convolution": _convolution,
    "aten::col2im": _fold,
    "torchvision::deform_conv2d": _deformable,
}
