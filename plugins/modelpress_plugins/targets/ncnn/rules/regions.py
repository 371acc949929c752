"""torchvision's pooling over boxes. A row of `rois` is an image's index, then x1, y1, x2 and y2.

ROIAlign takes one box, so it serves for a fixed number of them. ROIPooling and PSROIPooling put
the edges of bins on other pixels than torchvision, and the rest is composed of other layers.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from modelpress_plugins.targets.ncnn import elementwise as each
from modelpress_plugins.targets.ncnn.data_movement import (
    concat,
    crop,
    move_axis,
    pad_axis,
    permute,
    positions,
    samples,
    split,
    take,
)
from modelpress_plugins.targets.ncnn.linear_algebra import matmul, reduce
from modelpress_plugins.targets.ncnn.network import Network, Tensor, binary
from modelpress_plugins.targets.ncnn.sizes import Size, is_fixed

_AS_TORCHVISION = 1
"""ROIAlign's `version`. The other one clips bins to the image."""
_LONGEST_SIDE = 2**13
"""Of a box whose bins are whole pixels, in pixels of the feature map."""

Weights = Callable[[Tensor, Tensor, int, Size], Tensor]
"""From boxes' starts and ends on an axis, its bins and its size to (box, bin, pixel)."""


def _box_by_box(
    x: Tensor, rois: Tensor, bins: tuple[int, int], params: Mapping[int, Any]
) -> Tensor:
    """A batch becomes more channels, of which each box then keeps its image's."""
    net, (batch, channels, height, width), count = x.net, x.shape, rois.shape[0]
    image, layout = x.view((batch * channels, height, width)), (batch * channels, *bins)
    params = {0: bins[1], 1: bins[0], **params}
    boxes = samples(crop(rois, 1, 1, 5))
    parts = [net.layer("ROIAlign", [image, box.view((4,))], layout, params) for box in boxes]
    pooled = concat(parts, 0).reshape(count * batch, channels, *bins)
    if batch == 1:
        return pooled
    return take(pooled, 0, positions(x, count) * net.number(batch) + _images(rois).reshape(count))


def _images(rois: Tensor) -> Tensor:
    return each.unary("trunc", crop(rois, 1, 0, 1))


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
    bins = (pooled_height, pooled_width)
    if not is_fixed(rois.shape[0]):
        weights = _sampling(spatial_scale, sampling_ratio, aligned)
        return _weighted_sums(input, *_both_axes(input, rois, bins, weights))
    if aligned and sampling_ratio <= 0:
        # A box that ends before it starts has no samples. ROIAlign would abort on one.
        images, starts, ends = split(rois, 1, [1, 2, 2])
        rois = concat([images, starts, binary("maximum", starts, ends)], 1)
    params = {2: float(spatial_scale), 3: max(sampling_ratio, 0), 4: int(aligned)}
    return _box_by_box(input, rois, bins, params | {5: _AS_TORCHVISION})


def _roi_pool(
    net: Network,
    input: Tensor,
    rois: Tensor,
    spatial_scale: float,
    pooled_height: int,
    pooled_width: int,
) -> list[Tensor | None]:
    """Two runs of 2^n pixels cover any range, so four entries of a table of maxima give a bin's."""
    (_, channels, height, width), count = input.shape, rois.shape[0]
    x1, y1, x2, y2 = (_pixel(corner, spatial_scale) for corner in _corners(rois))
    rows, has_rows = _covering_runs(*_bin_edges(y1, y2 + 1, pooled_height), int(height))
    columns, has_columns = _covering_runs(*_bin_edges(x1, x2 + 1, pooled_width), int(width))
    table = _maxima_of_runs(_maxima_of_runs(move_axis(input, 0, 1), 2), 3)
    rows = (rows + _images(rois).reshape(count, 1, 1) * table.shape[2]) * table.shape[3]
    places = rows.reshape(count, -1, 1) + columns.reshape(count, 1, -1)
    entries = take(table.reshape(channels, -1), 1, places)
    maxima = reduce(
        "amax", entries.reshape(channels, count, pooled_height, 2, pooled_width, 2), [3, 5]
    )
    maxima = maxima.reshape(channels, count, pooled_height, pooled_width)
    return [move_axis(maxima * (has_rows * has_columns.reshape(count, 1, -1)), 0, 1), None]


def _maxima_of_runs(x: Tensor, dim: int) -> Tensor:
    """The maxima of the 1, 2, 4, ... elements from each place on, one after the other."""
    size, levels = x.shape[dim], [x]
    for shift in 2 ** np.arange(size.bit_length() - 1):
        later = pad_axis(crop(levels[-1], dim, int(shift), size), dim, 0, int(shift))
        levels.append(binary("maximum", levels[-1], later))
    return concat(levels, dim)


def _covering_runs(first: Tensor, stop: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """The places of the two runs in `_maxima_of_runs`, and whether the bin has any pixel."""
    first, stop = each.clip(first, 0, size), each.clip(stop, 0, size)
    lengths = first.net.constant(2 ** np.arange(size.bit_length()))
    fits = each.is_positive(stop - first + 1 - lengths)
    level = each.clip(reduce("sum", fits, [2]) - 1, 0)
    second = each.clip(stop - reduce("amax", fits * lengths, [2]), 0)
    places = each.clip(concat([first, second], 2), 0, size - 1) + level * size
    return places, each.is_positive(stop - first)


def _corners(rois: Tensor) -> list[Tensor]:
    return [part.reshape(rois.shape[0], 1, 1) for part in split(rois, 1, [1] * 5)[1:]]


def _pixel(corner: Tensor, spatial_scale: float) -> Tensor:
    """Halves round away from zero."""
    return each.unary("trunc", corner * spatial_scale + each.sign(corner) * 0.5)


def _bin_edges(start: Tensor, stop: Tensor, bins: int) -> tuple[Tensor, Tensor]:
    """The last bit of a quotient decides on them. ncnn's is not exact, so it comes from a table."""
    quotients = start.net.constant(np.arange(_LONGEST_SIDE, dtype=np.float32) / np.float32(bins))
    step, numbers = take(quotients, 0, each.clip(stop - start, 1)), positions(start, bins)
    numbers = numbers.reshape(bins, 1)
    first, last = each.unary("floor", numbers * step), each.unary("ceil", (numbers + 1) * step)
    return first + start, last + start


def _position_sensitive(weights: Callable[..., Weights]) -> Callable[..., list[Tensor | None]]:
    """Each bin has channels of its own."""

    def rule(
        net: Network,
        input: Tensor,
        rois: Tensor,
        pooled_height: int,
        pooled_width: int,
        **rest: Any,
    ) -> list[Tensor | None]:
        bins, count = (pooled_height, pooled_width), rois.shape[0]
        rows, columns = _both_axes(input, rois, bins, weights(**rest))
        tall = _stacked(input)
        maps = move_axis(tall.reshape(-1, *bins, *tall.shape[1:]), 2, 0)
        channels, height, width = maps.shape[1], *tall.shape[1:]
        lines = maps.reshape(pooled_width, channels * pooled_height * height, width)
        sums = matmul(move_axis(columns, 1, 0), lines, transposed=True)
        sums = sums.reshape(pooled_width, count, channels, pooled_height, height)
        result = reduce("sum", sums * rows.reshape(count, 1, pooled_height, height), [4])
        return [move_axis(result.reshape(*result.shape[:4]), 0, 3), None]

    return rule


def _both_axes(
    x: Tensor, rois: Tensor, bins: tuple[int, int], weights: Weights
) -> tuple[Tensor, Tensor]:
    """The weights of the rows of all images, one above the other, and those of the columns."""
    (batch, _, height, width), count = x.shape, rois.shape[0]
    x1, y1, x2, y2 = _corners(rois)
    rows = weights(y1, y2, bins[0], height)
    if batch != 1:
        is_own = 1 - each.is_nonzero(_images(rois) - positions(x, batch))
        rows = rows.reshape(count, bins[0], 1, height) * is_own.reshape(count, 1, batch, 1)
    return rows.reshape(count, bins[0], batch * height), weights(x1, x2, bins[1], width)


def _stacked(x: Tensor) -> Tensor:
    batch, channels, height, width = x.shape
    return move_axis(x, 0, 1).reshape(channels, batch * height, width)


def _weighted_sums(x: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    (count, down, height), (_, across, width), channels = rows.shape, columns.shape, x.shape[1]
    lines = move_axis(_stacked(x), 1, 0).reshape(height, channels * width)
    bands = matmul(rows.reshape(count * down, height), lines)
    sums = matmul(bands.reshape(count, down * channels, width), columns, transposed=True)
    return permute(sums.reshape(count, down, channels, across), [0, 2, 1, 3])


def _sampling(spatial_scale: float, sampling_ratio: int, aligned: bool = True) -> Weights:
    """A bin is the mean of evenly spread samples, each of which two pixels share."""

    def weights(start: Tensor, end: Tensor, bins: int, size: Size) -> Tensor:
        net, count = start.net, start.shape[0]
        start, end = (corner * spatial_scale - 0.5 * aligned for corner in (start, end))
        length = end - start if aligned else each.clip(end - start, 1)
        edges = start + positions(start, bins).reshape(bins, 1) * (length / bins)
        if sampling_ratio > 0:
            step, numbers = length / (bins * sampling_ratio), positions(start, sampling_ratio)
            shares = net.constant(1 / sampling_ratio)
        else:
            per_bin = each.ceil_divide(length, net.constant(bins))
            step = length / (each.clip(per_bin, 1) * bins)
            # Samples are over half a pixel apart, so only this many can lie within the image.
            before = each.unary("floor", (-1 - edges) / each.clip(step, 0.5))
            numbers = each.clip(before - 1, 0) + positions(start, 2 * size + 6)
            shares = each.is_positive(per_bin - numbers) / each.clip(per_bin, 1)
        points, last = edges + (numbers + 0.5) * step, net.number(size) - 1
        shares = shares * (1 - each.is_positive(-1 - points) - each.is_positive(points - last - 1))
        points = binary("minimum", each.clip(points, 0), last).reshape(*points.shape, 1)
        nearness = each.clip(1 - each.unary("abs", points - positions(start, size)), 0)
        total = reduce("sum", nearness * shares.reshape(*points.shape), [2])
        return total.reshape(count, bins, size)

    return weights


def _covering(spatial_scale: float) -> Weights:
    """A bin is the mean of the pixels that it touches, short of the last one, as in torchvision."""

    def weights(start: Tensor, end: Tensor, bins: int, size: Size) -> Tensor:
        first, stop = _bin_edges(_pixel(start, spatial_scale), _pixel(end, spatial_scale), bins)
        stop, pixels = binary("minimum", stop, start.net.number(size) - 1), positions(start, size)
        is_inside = each.is_positive(pixels + 1 - first) * each.is_positive(stop - pixels)
        return is_inside / each.clip(reduce("sum", is_inside, [2]), 1)

    return weights


RULES: dict[str, Any] = {
    "torchvision::roi_align": _roi_align,
    "torchvision::roi_pool": _roi_pool,
    "torchvision::ps_roi_align": _position_sensitive(_sampling),
    "torchvision::ps_roi_pool": _position_sensitive(_covering),
}
