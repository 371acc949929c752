"""torchvision's `roi_align`. A row of `rois` is an image's index, then x1, y1, x2 and y2.

A bin's samples lie on a grid, so its mean is a weighted sum of rows, and then one of columns.
"""

from typing import Any

from modelpress_plugins.targets.litert.movement import on_axis, positions, reduced, row
from modelpress_plugins.targets.litert.network import Network
from modelpress_plugins.targets.litert.rules.products import matmul
from modelpress_plugins.targets.litert.tensors import Size, Tensor, product

_NEAR_A_PIXEL = 5
"""Adaptive samples are over half a pixel apart, so this many in a row span a pixel's reach."""


def _counted(net: Network, count: Size, axis: int) -> Tensor:
    return on_axis(positions(net, count).to("float32"), axis, 4)


def _weights(start: Tensor, length: Tensor, bins: int, size: Size, sampling_ratio: int) -> Tensor:
    """Each pixel's share in each bin, as (box, bin, pixel). A fourth axis counts the samples."""
    net, width = start.net, length / bins
    edges, pixels = start + _counted(net, bins, 1) * width, _counted(net, size, 2)
    if sampling_ratio > 0:
        step, numbers = width / sampling_ratio, _counted(net, sampling_ratio, 3)
        shares = start.constant(1 / sampling_ratio)
    else:
        count = width.through("CEIL")
        step = width / count.clip(1, None)
        first = ((pixels - 1 - edges) / step.clip(0.5, None) - 0.5).through("FLOOR")
        numbers = first.clip(0, (count - 1).clip(0, None)) + _counted(net, _NEAR_A_PIXEL, 3)
        shares = (numbers < count).to("float32") / count.clip(1, None)
    points, last = edges + (numbers + 0.5) * step, reduced("REDUCE_MAX", pixels, [2])
    is_inside = (points >= -1).to("float32") * (points <= last + 1).to("float32")
    nearness = (1 - abs(points.clip(0, last) - pixels)).clip(0, None)
    return reduced("SUM", nearness * is_inside * shares, [3], keepdim=False)


def _roi_align(
    net: Network,
    input: Tensor,
    rois: Tensor,
    spatial_scale: float,
    pooled_height: int,
    pooled_width: int,
    sampling_ratio: int,
    aligned: bool,
) -> Tensor:
    (batch, channels, height, width), boxes = input.sizes(), rois.size(0)
    image, *corners = (row(rois, 1, at).reshape(boxes, 1, 1, 1) for at in range(5))
    x1, y1, x2, y2 = (corner * spatial_scale - 0.5 * aligned for corner in corners)
    least = None if aligned else 1
    rows = _weights(y1, (y2 - y1).clip(least, None), pooled_height, height, sampling_ratio)
    columns = _weights(x1, (x2 - x1).clip(least, None), pooled_width, width, sampling_ratio)
    if batch != 1:  # The images stand one above the other.
        is_own = image.through("FLOOR").through("EQUAL", _counted(net, batch, 2))
        rows = (rows.unsqueeze(2) * is_own.to("float32")).merge_axes(2)
    lines = input.move(1, 3).reshape(product([batch, height]), product([width, channels]))
    bands = matmul(net, rows, lines).split_axis(2, width, channels)
    return matmul(net, columns.unsqueeze(1), bands).move(3, 1)


RULES: dict[str, Any] = {"torchvision::roi_align": _roi_align}
