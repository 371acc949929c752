"""Interpolation and padding."""

import functools

import numpy as np

from modelpress.api import Node
from modelpress_plugins.targets.onnx.emitter import Emitter, Rule, Tensor
from modelpress_plugins.targets.onnx.rules.dtypes import narrowed, wide_dtype, widened

_CUBIC = -0.75
_SMALL_IMAGE = 128
_EXACT_FACTORS = range(1, 17)
"""Whole factors at which torch's float32 product and a runtime's quotient pick the same pixel."""


def interpolate(onnx: Emitter, node: Node) -> Tensor:
    x, mode = node["input"], node["mode"]
    factors = [_factor(node, axis) for axis in range(x.rank - 2)]
    if mode.startswith("nearest"):
        native = all(factor in _EXACT_FACTORS for factor in factors)
        attributes, coordinates = {"mode": "nearest", "nearest_mode": "floor"}, "asymmetric"
    else:
        # Resize ties the coordinates to the ratio of the sizes, and torch to the scale as given.
        native = node["align_corners"] or node["scales"] is None or None not in factors
        coordinates = "align_corners" if node["align_corners"] else "half_pixel"
        attributes = {"mode": mode}
    if native:
        sizes = [onnx.size(x, 0), onnx.size(x, 1), *node["size"]]
        attributes["coordinate_transformation_mode"] = coordinates
        return onnx.Resize(x, None, None, sizes, **attributes)
    result = x
    for axis in range(x.rank - 2):
        result = _resample(onnx, node, result, axis)
    return result


def _factor(node: Node, axis: int) -> float | None:
    """The ratio of the sizes, if it is known and also is what maps the coordinates."""
    old, new = node["input"].shape[axis + 2], node["size"][axis]
    scale = node["scales"] and node["scales"][axis]
    if isinstance(old, int) and isinstance(new, int):
        return new / old if not scale or old * scale == new else None
    return scale if scale and scale == int(scale) else None


def _resample(onnx: Emitter, node: Node, source: Tensor, axis: int) -> Tensor:
    """Resize one axis as a weighted sum of gathers, with torch's float32 coordinates."""
    x, mode, number = node["input"], node["mode"], np.float32
    old, new = onnx.size(x, axis + 2), node["size"][axis]
    same = onnx.Equal(old, new)
    if node["scales"]:
        step = number(1 / node["scales"][axis])
    else:
        step = onnx.Div(onnx.cast(old, "float32"), onnx.cast(new, "float32"))
    if mode == "linear":
        step = onnx.Where(same, number(1), step)
    elif mode == "nearest" and x.rank == 4 and node["scales"]:
        # torch's kernel for small images ignores the scale if the size stays or doubles.
        small = onnx.LessOrEqual(onnx.Add(*node["size"]), _SMALL_IMAGE)
        doubled = onnx.Where(onnx.Equal(onnx.Mul(old, 2), new), number(0.5), step)
        step = onnx.Where(small, onnx.Where(same, number(1), doubled), step)
    positions = onnx.cast(onnx.Range(0, new, 1), "float32")
    centres = onnx.Mul(positions if mode == "nearest" else onnx.Add(positions, number(0.5)), step)

    def tap(whole: Tensor, offset: int) -> Tensor:
        index = onnx.Add(onnx.cast(whole, "int64"), offset)
        return onnx.Gather(source, onnx.Max(onnx.Min(index, onnx.Sub(old, 1)), 0), axis=axis + 2)

    if mode.startswith("nearest"):
        return tap(onnx.Floor(centres), 0)
    coordinates = onnx.Sub(centres, number(0.5))
    whole = onnx.Floor(coordinates)
    fraction = onnx.Reshape(onnx.Sub(coordinates, whole), [-1, *[1] * (x.rank - 3 - axis)])
    terms = [
        onnx.Mul(tap(whole, offset), onnx.cast(polynomial(onnx, weight, fraction), x.dtype))
        for offset, weight in _TAPS[mode].items()
    ]
    return functools.reduce(onnx.Add, terms)


_TAPS: dict[str, dict[int, tuple[float, ...]]] = {
    "linear": {0: (-1, 1), 1: (1, 0)},
    "cubic": {
        -1: (_CUBIC, -2 * _CUBIC, _CUBIC, 0),
        0: (_CUBIC + 2, -_CUBIC - 3, 0, 1),
        1: (-_CUBIC - 2, 2 * _CUBIC + 3, -_CUBIC, 0),
        2: (-_CUBIC, _CUBIC, 0, 0),
    },
}
"""Each neighbour's weight as a polynomial in the coordinate's fraction, highest power first."""


def polynomial(onnx: Emitter, coefficients: tuple[float, ...], x: Tensor) -> Tensor:
    result = onnx.constant(coefficients[0], "float32")
    for coefficient in coefficients[1:]:
        result = onnx.Add(onnx.Mul(result, x), np.float32(coefficient))
    return result


def pad(onnx: Emitter, node: Node) -> Tensor:
    x, mode = node["input"], node["mode"]
    amounts = node["pad"] + [0] * (2 * x.rank - len(node["pad"]))
    starts, ends = amounts[-2::-2], amounts[::-2]
    if mode == "circular":
        result = x
        for axis, (start, end) in enumerate(zip(starts, ends, strict=True)):
            if start != 0 or end != 0:
                size = onnx.size(x, axis)
                index = onnx.Mod(onnx.Range(onnx.Neg(start), onnx.Add(size, end), 1), size)
                result = onnx.Gather(result, index, axis=axis)
        return result
    value = onnx.constant(node["value"] or 0, wide_dtype(x)) if mode == "constant" else None
    onnx_mode = "edge" if mode == "replicate" else mode
    return narrowed(onnx, onnx.Pad(widened(onnx, x), starts + ends, value, mode=onnx_mode), x)


RULES: dict[str, Rule] = {"interpolate": interpolate, "pad": pad}
