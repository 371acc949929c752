"""Interpolation, sampling and padding."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

from modelpress_plugins.targets.litert.movement import (
    bordered,
    cat,
    looked_up,
    on_axis,
    padded,
    positions,
    reduced,
    scalar,
)
from modelpress_plugins.targets.litert.network import Network, Refusal
from modelpress_plugins.targets.litert.rules.convolution import NHWC
from modelpress_plugins.targets.litert.rules.products import matmul
from modelpress_plugins.targets.litert.tensors import Size, Tensor, known, where

Scales = Sequence[float] | None

_SMALL_IMAGE = 128
"""Up to this output height plus width, ATen's 2-D nearest ignores a scale that keeps or doubles."""
_LARGEST_BLOCK = 4
"""Up to this factor, nearest resizing is a DEPTH_TO_SPACE of copies, which XNNPACK takes."""


def _interpolate(
    net: Network,
    input: Tensor,
    size: Sequence[Size],
    scales: Scales,
    mode: str,
    align_corners: bool,
) -> Tensor:
    x, olds, news = input, input.shape[2:], tuple(map(known, size))
    factors = {new / old if old and new else None for old, new in zip(olds, news, strict=True)}
    follows_sizes = not scales or all(
        old * scale == new if old else scale == int(scale)
        for old, new, scale in zip(olds, news, scales, strict=True)
    )
    if (
        x.dtype == "float32"
        and mode == "linear"
        and x.rank == 4
        and (follows_sizes or align_corners)
    ):
        corners: dict[str, Any] = {
            "alignCorners": align_corners,
            "halfPixelCenters": not align_corners,
        }
        shape = (x.shape[0], *news, x.shape[1])
        return Tensor(
            net, net.op("RESIZE_BILINEAR", [x.arranged(NHWC), size], shape, **corners), NHWC
        )
    if x.dtype == "float32" and mode.startswith("nearest") and x.rank == 4 and follows_sizes:
        block, *others = set(scales) if scales else factors
        if not others and block in range(2, _LARGEST_BLOCK + 1):
            copies = cat([x] * int(block or 0) ** 2, 1).arranged(NHWC)
            shape = (x.shape[0], *news, x.shape[1])
            return Tensor(
                net, net.op("DEPTH_TO_SPACE", [copies], shape, blockSize=int(block or 0)), NHWC
            )
    for axis, new in enumerate(size):
        step = _step(x, axis + 2, new, scales[axis] if scales else None, size, mode)
        x = _resized_axis(x, axis + 2, new, step, mode, align_corners)
    return x


def _real(net: Network, size: Size) -> Tensor:
    return scalar(net, size).to("float32")


def _step(
    x: Tensor, dim: int, new: Size, scale: float | None, size: Sequence[Size], mode: str
) -> Tensor:
    """Input pixels per output pixel."""
    before, after = _real(x.net, x.size(dim)), _real(x.net, new)
    by_sizes = before / after
    if not scale:
        return by_sizes
    step = by_sizes.constant(1 / scale)
    if mode == "linear":
        return where(before.through("EQUAL", after), by_sizes, step)
    if mode != "nearest" or len(size) != 2:
        return step
    keeps_or_doubles = ((after - before) * (after - before * 2)).through("EQUAL", 0)
    is_small = scalar(x.net, size[0] + size[1]) <= _SMALL_IMAGE
    return where(is_small, where(keeps_or_doubles, by_sizes, step), step)


def _resized_axis(x: Tensor, dim: int, new: Size, step: Tensor, mode: str, corners: bool) -> Tensor:
    """Coordinates are float32, as in ATen, which decides the pixel when one falls on a boundary."""
    net, last = x.net, x.size(dim) - 1
    places = positions(net, new).to("float32")
    if mode.startswith("nearest"):
        source = (places + 0.5 if mode == "nearest-exact" else places) * step
        return looked_up(x, dim, source.to("int32").clip(None, last))
    if corners:
        source = places * (_real(net, last) / _real(net, new - 1).clip(1, None))
    else:
        source = (places + 0.5) * step - 0.5
    source = source if mode == "cubic" else source.clip(0, None)
    left, terms = source.through("FLOOR"), []
    for offset in (-1, 0, 1, 2) if mode == "cubic" else (0, 1):
        distance = abs(source - left - offset)
        weights = _cubic(distance, -0.75) if mode == "cubic" else 1 - distance
        neighbours = looked_up(x.to("float32"), dim, (left.to("int32") + offset).clip(0, last))
        terms.append(neighbours * on_axis(weights, dim, x.rank))
    return _total(terms)


def _total(terms: Sequence[Tensor]) -> Tensor:
    return functools.reduce(lambda a, b: a + b, terms)


def _cubic(distance: Tensor, a: float) -> Tensor:
    t = distance.clip(None, 2)
    near = (t * (a + 2) - (a + 3)) * t * t + 1
    return where(t <= 1, near, (((t - 5) * t + 8) * t - 4) * a)


def _antialiased(
    mode: str,
    net: Network,
    input: Tensor,
    output_size: Sequence[Any] | None,
    align_corners: bool,
    scale_factors: Scales,
) -> Tensor:
    """A matrix product for each axis. An axis that keeps its size is left alone."""
    x = input.to("float32")
    for dim in (3, 2):
        scale, stated = scale_factors and scale_factors[dim - 2], net.node.output.shape[dim]
        before = _real(net, x.size(dim))
        if isinstance(stated, int):
            new: Size = stated
        elif output_size:
            new = scalar(net, output_size[dim - 2]).to("int32")
        else:
            raise Refusal("it cannot scale a dynamic size by a factor", "Give `size` instead.")
        after = _real(net, new)
        step = before.constant(1 / scale) if scale else before / after
        if align_corners:
            step = where(after > 1, (before - 1) / (after - 1).clip(1, None), 0)
        step = where(before.through("EQUAL", after), 1, step)
        centres = (positions(net, new).to("float32") + 0.5) * step
        sources = positions(net, x.size(dim)).to("float32") + 0.5
        distance = abs(sources.unsqueeze(1) - centres) / step.clip(1, None)
        weights = _cubic(distance, -0.5) if mode == "bicubic" else (1 - distance).clip(0, None)
        x = (matmul(net, x.move(dim, 3), weights) / reduced("SUM", weights, [0])).move(3, dim)
    return x


def _grid_sample(
    net: Network,
    input: Tensor,
    grid: Tensor,
    interpolation_mode: int,
    padding_mode: int,
    align_corners: bool,
) -> Tensor:
    """Each corner is a GATHER of whole pixels from the flattened batch."""
    if interpolation_mode == 2:
        raise Refusal("it samples only in the modes bilinear and nearest")
    axes = []
    for dim in range(2, input.rank):
        size = _real(net, input.size(dim))
        given = looked_up(grid, grid.rank - 1, scalar(net, input.rank - 1 - dim))
        at = (given + 1) / 2 * (size - 1) if align_corners else ((given + 1) * size - 1) / 2
        if padding_mode == 2:
            low, span = (0, (size - 1).clip(1, None)) if align_corners else (-0.5, size)
            at = span - abs(abs(at - low) % (span * 2) - span) + low
        at = at.clip(0, size - 1) if padding_mode else at.clip(-2, size + 1)
        if interpolation_mode == 1:
            taps = [(at.through("ROUND"), at.constant(1))]
        else:
            left = at.through("FLOOR")
            taps = [(left, left + 1 - at), (left + 1, at - left)]
        inside = [(place.clip(0, size - 1), place, weight) for place, weight in taps]
        axes.append(
            [(a.to("int32"), w * a.through("EQUAL", b).to("float32")) for a, b, w in inside]
        )
    pixels, terms = input.move(1, -1).merge_axes(0, input.rank - 1), []
    for corner in itertools.product(*axes):
        index = on_axis(positions(net, input.size(0)), 0, grid.rank - 1)
        for dim, (place, _) in enumerate(corner, start=2):
            index = index * input.size(dim) + place
        weight = functools.reduce(lambda a, b: a * b, [weight for _, weight in corner])
        terms.append(looked_up(pixels, 0, index) * weight.unsqueeze(weight.rank))
    return _total(terms).move(-1, 1)


def _pad(
    net: Network, input: Tensor, pad: Sequence[Size], mode: str, value: float | None
) -> Tensor:
    x, sides = input, list(zip(pad[::2], pad[1::2], strict=True))[::-1]
    if mode == "constant":
        return padded(x, sides, value or 0)
    for dim, (before, after) in enumerate(sides, start=x.rank - len(sides)):
        x = bordered(x, dim, before, after, mode)
    return x


RULES: dict[str, Any] = {
    "interpolate": _interpolate,
    "pad": _pad,
    **{
        f"aten::_upsample_{mode}2d_aa.vec": functools.partial(_antialiased, mode)
        for mode in ("bilinear", "bicubic")
    },
    **{f"aten::grid_sampler{suffix}": _grid_sample for suffix in ("", "_2d", "_3d")},
}
