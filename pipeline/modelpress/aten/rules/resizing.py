"""Interpolation, padding and the shuffles that trade channels for resolution."""

from typing import Any

from modelpress.aten.emitting.emitter import Emitter, is_float
from modelpress.aten.emitting.scalars import Scalar, compute
from modelpress.aten.errors import NoRule
from modelpress.aten.rules.table import rule
from modelpress.ir.graph import Value
from modelpress.ops.families.resizing import UPSAMPLERS


def scaled_size(size: Any, factor: Any) -> Any:
    whole = not isinstance(factor, Scalar) and factor == int(factor)
    return size * int(factor) if whole else compute("floor", size * factor)


def upsample(
    g: Emitter, input: Value, size: Any, /, mode: str, align_corners: bool = False, **scales: Any
) -> Value:
    """`scales` is either `scale_factors`, or one argument for each axis."""
    factors = scales.pop("scale_factors", None) or [s for s in scales.values() if s is not None]
    if factors and len(factors) != input.rank - 2:
        raise NoRule("only some axes have a scale")
    if size is None:
        size = list(map(scaled_size, g.sizes(input)[2:], factors))
    settings = {"size": size, "scales": [factor * 1.0 for factor in factors] or None, "mode": mode}
    return g.op("interpolate", input=input, **settings, align_corners=bool(align_corners))


for _mode, _ops in UPSAMPLERS.items():
    rule(*_ops.values(), mode=_mode)(upsample)


@rule("pad", "constant_pad_nd")
@rule("reflection_pad1d", "reflection_pad2d", "reflection_pad3d", mode="reflect")
@rule("replication_pad1d", "replication_pad2d", "replication_pad3d", mode="replicate")
def pad(g: Emitter, input: Value, pad: Any, /, mode: str = "constant", value: Any = 0) -> Value:
    """Negative amounts crop: before a wrap-around, and after any other padding."""
    grow = [compute("maximum", amount, 0) for amount in pad]
    if mode == "circular":
        input = _crop(g, input, pad)
    if any(amount != 0 for amount in grow):
        fill = (value or 0) * (1.0 if is_float(input.dtype) else 1)
        input = g.op("pad", input=input, pad=grow, mode=mode, value=fill)
    return input if mode == "circular" else _crop(g, input, pad)


def _crop(g: Emitter, input: Value, pad: list[Any]) -> Value:
    for index in range(len(pad) // 2):
        before, after = (compute("minimum", amount, 0) for amount in pad[2 * index : 2 * index + 2])
        if before != 0 or after != 0:
            dim = input.rank - 1 - index
            input = g.slice(input, dim, -before, None if after == 0 else g.size(input, dim) + after)
    return input


def _regroup(g: Emitter, input: Value, apart: list[Any], order: list[int], joined: Any) -> Value:
    """Split the last three axes, reorder the parts, and join them again."""
    leading = g.sizes(input)[:-3]
    dims = [*range(len(leading)), *(len(leading) + dim for dim in order)]
    return g.reshape(g.permute(g.reshape(input, leading + apart), dims), leading + joined)


@rule("pixel_shuffle")
def pixel_shuffle(g: Emitter, input: Value, upscale_factor: int) -> Value:
    (channels, height, width), r = g.sizes(input)[-3:], upscale_factor
    apart = [channels // (r * r), r, r, height, width]
    return _regroup(g, input, apart, [0, 3, 1, 4, 2], [apart[0], height * r, width * r])


@rule("pixel_unshuffle")
def pixel_unshuffle(g: Emitter, input: Value, downscale_factor: int) -> Value:
    (channels, height, width), r = g.sizes(input)[-3:], downscale_factor
    apart = [channels, height // r, r, width // r, r]
    return _regroup(g, input, apart, [0, 2, 4, 1, 3], [channels * r * r, apart[1], apart[3]])


@rule("channel_shuffle", "native_channel_shuffle")
def channel_shuffle(g: Emitter, input: Value, groups: int) -> Value:
    batch, channels, *rest = sizes = g.sizes(input)
    apart = g.reshape(input, [batch, groups, channels // groups, *rest])
    return g.reshape(g.permute(apart, [0, 2, 1, *range(3, apart.rank)]), sizes)
