"""Resize: as `interpolate` where that means the same, and else by gathering along each axis."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from modelpress_plugins.importers.onnx.emitter import Emitter, Number, Tensor, is_known
from modelpress_plugins.importers.onnx.errors import Unsupported
from modelpress_plugins.importers.onnx.rules.table import rule

FLOAT = torch.float32
"""ONNX Runtime finds coordinates in it, which decides the pixel when one falls on a boundary."""

_UPSAMPLERS = {
    "nearest": ("upsample_nearest1d", "upsample_nearest2d", "upsample_nearest3d"),
    "linear": ("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"),
    "cubic": (None, "upsample_bicubic2d", None),
}
_ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "round_prefer_floor": lambda x: (x - 0.5).ceil(),
    "round_prefer_ceil": lambda x: (x + 0.5).floor(),
    "floor": lambda x: x.floor(),
    "ceil": lambda x: x.ceil(),
}
_REPEATING = {
    ("asymmetric", "floor"),
    *(
        (mode, f"round_prefer_{way}")
        for mode in ("half_pixel", "pytorch_half_pixel")
        for way in ("floor", "ceil")
    ),
}
"""At a whole scale, these repeat each pixel."""


@dataclass(frozen=True)
class Settings:
    mode: str = "nearest"
    coordinate_transformation_mode: str = "half_pixel"
    nearest_mode: str = "round_prefer_floor"
    cubic_coeff_a: float = -0.75
    exclude_outside: int = 0
    antialias: int = 0
    extrapolation_value: float = 0.0


@dataclass(frozen=True)
class Axis:
    dim: int
    old: Number
    new: Number
    scale: Tensor
    is_scaled: bool
    """Whether the scale was given, and so need not be the ratio of the sizes."""
    region: tuple[Tensor, Tensor] | None

    @property
    def factor(self) -> float | None:
        return None if self.scale.data is None else self.scale.item()

    @property
    def is_exact(self) -> bool:
        """Whether the scale is sure to be the ratio of the sizes."""
        if not self.is_scaled or self.factor is None:
            return not self.is_scaled
        product = self.scale * self.old if is_known(self.old) else self.scale
        return product.item() % 1 == 0

    @property
    def stays(self) -> bool:
        return self.old == self.new and self.is_exact and self.region is None


@rule("Upsample")
def upsample(g: Emitter, x: Tensor, scales: Any, mode: str = "nearest") -> Tensor:
    scales = scales if isinstance(scales, Tensor) else g.tensor(scales, FLOAT)
    settings: dict[str, Any] = {
        "coordinate_transformation_mode": "asymmetric",
        "nearest_mode": "floor",
    }
    return resize(g, x, None, scales, mode=mode, opset=11, **settings)


@rule("Resize")
def resize(
    g: Emitter,
    x: Tensor,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    axes: list[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
    *,
    opset: int,
    **attributes: Any,
) -> Tensor:
    if opset < 11:
        if attributes.get("mode") != "linear" and (roi.data is None or roi.data.min() < 1):
            raise Unsupported("it may shrink an axis, for which opset 10 defines no rounding")
        return upsample(g, x, roi, **attributes)
    settings, dims = Settings(**attributes), [axis % x.rank for axis in axes or range(x.rank)]
    roi = roi if settings.coordinate_transformation_mode == "tf_crop_and_resize" else None
    sizes = sizes.tolist() if sizes is not None else []
    changed = [
        a for a in _axes(g, x, dims, roi, scales, sizes, keep_aspect_ratio_policy) if not a.stays
    ]
    if settings.coordinate_transformation_mode == "align_corners":
        _check_corners(changed)
    if changed and (result := _interpolate(g, x, changed, settings)):
        return result
    result = x if x.is_float or settings.mode == "nearest" else x.to(FLOAT)
    coordinates = [_coordinates(g, axis, settings) for axis in changed]
    for axis, sources in zip(changed, coordinates, strict=True):
        if settings.mode == "nearest":
            result = result.index_select(axis.dim, _nearest(sources, axis, settings))
        else:
            result = _blend(g, result, axis, sources, settings)
    for axis, sources in zip(changed, coordinates if roi else (), strict=False):
        is_inside = sources.ge(0).logical_and(sources.le(axis.old - 1)).along(axis.dim, x.rank)
        result = is_inside.where(result, result.like(settings.extrapolation_value))
    return result.to(x.dtype)


def _axes(
    g: Emitter, x: Tensor, dims: list[int], roi: Any, scales: Any, sizes: list[Number], policy: str
) -> list[Axis]:
    olds = [x.shape[dim] for dim in dims]
    if sizes:
        pairs = zip(sizes, olds, strict=True)
        factors = [g.tensor(new, FLOAT) / g.tensor(old, FLOAT) for new, old in pairs]
    else:
        factors = [g.tensor(factor, FLOAT) for factor in scales.tolist()]
        sizes = [_scaled(g, old, factor, 0) for old, factor in zip(olds, factors, strict=True)]
        policy = "scaled"
    if policy in ("not_larger", "not_smaller"):
        op = functools.partial(g.op, "minimum" if policy == "not_larger" else "maximum")
        factors = [functools.reduce(op, factors)] * len(dims)
        sizes = [_scaled(g, old, factors[0], 0.5) for old in olds]
    ends = [roi and (roi.select(0, at), roi.select(0, at + len(dims))) for at in range(len(dims))]
    columns: Any = zip(dims, olds, sizes, factors, ends, strict=True)
    return [
        Axis(dim, old, new, scale, policy != "stretch", region)
        for dim, old, new, scale, region in columns
    ]


def _scaled(g: Emitter, size: Number, scale: Tensor, half: float) -> Number:
    if scale.data is not None and scale.item() % 1 == 0:
        return size if scale.item() == 1 else size * int(scale.item())
    return (g.tensor(size, FLOAT) * scale + half).floor().to(torch.int64).item()


def _check_corners(axes: list[Axis]) -> None:
    if any(not axis.is_exact and (axis.factor is None or is_known(axis.old)) for axis in axes):
        raise Unsupported(
            "it aligns corners at a scale that may give no whole size, where ONNX's specification "
            "and ONNX Runtime disagree",
            "Export it with the output's size in place of the scale.",
        )


def _interpolate(g: Emitter, x: Tensor, changed: list[Axis], settings: Settings) -> Tensor | None:
    if x.rank == 4 and x.is_float and {axis.dim for axis in changed} == {1, 2}:  # Channels last.
        moved = [Axis(axis.dim + 1, *list(vars(axis).values())[1:]) for axis in changed]
        result = _interpolate(g, x.permute([0, 3, 1, 2]), moved, settings)
        return result and result.permute([0, 2, 3, 1])
    is_image = x.is_float and 3 <= x.rank <= 5 and all(axis.dim > 1 for axis in changed)
    op = _UPSAMPLERS[settings.mode][x.rank - 3] if is_image else None
    if op is None or not all(_is_atens(g, axis, settings) for axis in changed):
        return None
    sizes, scales = x.shape, [1.0] * x.rank
    for axis in changed:
        sizes[axis.dim], scales[axis.dim] = axis.new, axis.factor or 1.0
    corners = settings.coordinate_transformation_mode == "align_corners"
    flags = [] if settings.mode == "nearest" else [corners]
    is_scaled = not corners and any(axis.is_scaled for axis in changed)
    return g.op(op, x, sizes[2:], *flags, *scales[2:] * is_scaled)


def _is_atens(g: Emitter, axis: Axis, settings: Settings) -> bool:
    transformation = settings.coordinate_transformation_mode
    if axis.region or (axis.is_scaled and axis.factor is None) or axis.old == axis.new:
        return False
    if settings.mode == "nearest":
        kind = transformation, settings.nearest_mode
        if axis.factor is None or not is_known(axis.old):
            is_whole = axis.factor is not None and axis.factor % 1 == 0
            return kind == ("asymmetric", "floor") or (is_whole and kind in _REPEATING)
        wanted = _nearest(_coordinates(g, axis, settings), axis, settings)
        ramp = g.arange(axis.old).to(FLOAT).reshape([1, 1, -1])
        found = ramp.upsample_nearest1d([axis.new], axis.factor if axis.is_scaled else None)
        return (axis.is_exact or axis.new != 2 * axis.old) and found.tolist() == wanted.tolist()
    if settings.antialias or settings.exclude_outside:
        return False
    if settings.mode == "cubic" and settings.cubic_coeff_a != Settings.cubic_coeff_a:
        return False
    is_half_pixel = transformation == "pytorch_half_pixel" and axis.new != 1
    return is_half_pixel or transformation in ("half_pixel", "align_corners")


def _coordinates(g: Emitter, axis: Axis, settings: Settings) -> Tensor:
    """Where each of the output's pixels lies in the input."""
    places, old, new = (
        g.arange(axis.new).to(FLOAT),
        g.tensor(axis.old, FLOAT),
        g.tensor(axis.new, FLOAT),
    )
    centred, gaps = (places + 0.5) / axis.scale, (new - 1).maximum(new.like(1))
    if axis.region:
        start, end = (bound.to(FLOAT) for bound in axis.region)
        spread = start * (old - 1) + places * (end - start) * (old - 1) / gaps
        return new.gt(1).where(spread, (start + end) * (old - 1) / 2)
    formulas = {
        "half_pixel": lambda: centred - 0.5,
        "half_pixel_symmetric": lambda: old / 2 * (1 - new / (axis.scale * old)) + centred - 0.5,
        "pytorch_half_pixel": lambda: (centred - 0.5) * new.gt(1).to(FLOAT),
        "tf_half_pixel_for_nn": lambda: centred,
        "align_corners": lambda: places * (old - 1) / gaps,
        "asymmetric": lambda: places / axis.scale,
    }
    return formulas[settings.coordinate_transformation_mode]()


def _within(places: Tensor, size: Number) -> Tensor:
    return places.maximum(places.like(0)).minimum(places.like(size - 1)).to(torch.int64)


def _nearest(sources: Tensor, axis: Axis, settings: Settings) -> Tensor:
    return _within(_ROUNDINGS[settings.nearest_mode](sources), axis.old)


def _blend(g: Emitter, x: Tensor, axis: Axis, sources: Tensor, settings: Settings) -> Tensor:
    """A weighted sum of each coordinate's neighbours, with the edge repeated beyond the border."""
    narrowing = axis.scale.minimum(axis.scale.like(1)) if settings.antialias else axis.scale.like(1)
    reach = ((2 if settings.mode == "cubic" else 1) / narrowing).ceil().to(torch.int64).item()
    taps = sources.floor().unsqueeze(1) + g.arange(reach + 1, 1 - reach).to(FLOAT)
    t, a = ((taps - sources.unsqueeze(1)) * narrowing).abs(), settings.cubic_coeff_a
    if settings.mode == "cubic":
        near, far = (t * (a + 2) - (a + 3)) * t * t + 1, (((t - 5) * t + 8) * t - 4) * a
        weights = t.le(1).where(near, far * t.lt(2).to(FLOAT))
    else:
        weights = (1 - t).relu()
    if settings.exclude_outside:
        weights = weights * taps.ge(0).logical_and(taps.le(axis.old - 1)).to(FLOAT)
    weights = (weights / weights.sum([1], True)).to(x.dtype)
    neighbours = x.index([None] * axis.dim + [_within(taps, axis.old)])
    weights = weights.reshape(weights.shape + [1] * (x.rank - 1 - axis.dim))
    return (neighbours * weights).sum([axis.dim + 1])


@rule("GridSample")
def grid_sample(
    g: Emitter,
    x: Tensor,
    grid: Tensor,
    mode: str = "linear",
    padding_mode: str = "zeros",
    align_corners: int = 0,
) -> Tensor:
    if x.rank not in (4, 5):
        raise Unsupported("it has other than 2 or 3 spatial axes")
    interpolation = ("linear", "nearest", "cubic").index(mode.removeprefix("bi"))
    padding = ("zeros", "border", "reflection").index(padding_mode)
    args = x.to(grid.dtype), grid, interpolation, padding, bool(align_corners)
    return g.op("grid_sampler", *args).to(x.dtype)
