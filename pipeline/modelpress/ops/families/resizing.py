"""Interpolation and padding."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from modelpress.ir.graph import Value
from modelpress.ir.types import Array, TensorType
from modelpress.ops.dims import Size, dim_of, ints, require, total
from modelpress.ops.families.precision import widened
from modelpress.ops.trait import Trait

UPSAMPLERS = {
    "nearest": {1: "upsample_nearest1d", 2: "upsample_nearest2d", 3: "upsample_nearest3d"},
    "nearest-exact": {rank: f"_upsample_nearest_exact{rank}d" for rank in (1, 2, 3)},
    "linear": {1: "upsample_linear1d", 2: "upsample_bilinear2d", 3: "upsample_trilinear3d"},
    "cubic": {2: "upsample_bicubic2d"},
}
NUMPY_PAD_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}
CUBIC_A = -0.75
SMALL_IMAGE = 128
"""Up to this output height plus width, 2-D nearest ignores a scale that keeps or doubles a size."""

Scales = Sequence[float] | None


def infer_interpolate(
    input: Value, size: Sequence[Size], scales: Scales, mode: str, align_corners: bool
) -> TensorType:
    require(len(size) in UPSAMPLERS.get(mode, ()), f"there is no {len(size)}-D mode '{mode}'")
    require(input.rank == len(size) + 2, f"{input.type} must have {len(size)} spatial axes")
    return TensorType(input.dtype, (*input.shape[:2], *map(dim_of, size)))


def interpolate_reference(
    input: Array, size: Sequence[int], scales: Scales, mode: str, align_corners: bool
) -> Array:
    x = input if mode.startswith("nearest") else widened(input)
    # ATen finds coordinates in float32, which decides the pixel when one falls on a boundary.
    real: Any = np.float64 if input.dtype == np.float64 else np.float32
    small = mode == "nearest" and len(size) == 2 and sum(ints(size)) <= SMALL_IMAGE
    for axis, new in enumerate(ints(size), start=2):
        old = x.shape[axis]
        if scales and not (small and new in (old, 2 * old)):
            step = real(1 / scales[axis - 2])
        else:
            step = real(old) / real(new)
        positions = np.arange(new, dtype=real)
        if mode.startswith("nearest"):
            source = (positions + 0.5 if mode == "nearest-exact" else positions) * step
            x = x.take(source.astype(np.float32).astype(np.int64), axis, mode="clip")
        elif mode == "cubic" or new != old:
            if align_corners:
                source = positions * (real(old - 1) / real(max(new - 1, 1)))
            else:
                source = (positions + 0.5) * step - 0.5
            x = _blend(x, axis, source, mode)
    return x.astype(input.dtype, copy=False)


def _blend(x: Array, axis: int, source: Array, mode: str) -> Array:
    """Weigh the neighbours of each source coordinate, repeating the edge beyond the border."""
    source = source if mode == "cubic" else np.maximum(source, 0)
    left = np.floor(source)
    result: Any = 0
    for offset in (-1, 0, 1, 2) if mode == "cubic" else (0, 1):
        distance = np.abs(source - left - offset)
        weight = _cubic_weight(distance) if mode == "cubic" else 1 - distance
        neighbour = x.take(left.astype(np.int64) + offset, axis, mode="clip")
        result = result + neighbour * weight.reshape(-1, *[1] * (x.ndim - axis - 1))
    return result


def _cubic_weight(t: Array) -> Array:
    near = ((CUBIC_A + 2) * t - (CUBIC_A + 3)) * t * t + 1
    return np.where(t <= 1, near, (((t - 5) * t + 8) * t - 4) * CUBIC_A)


def interpolate_kernel(
    input: torch.Tensor, size: Sequence[int], scales: Scales, mode: str, align_corners: bool
) -> torch.Tensor:
    upsample = getattr(torch.ops.aten, UPSAMPLERS[mode][len(size)]).default
    corners = [] if mode.startswith("nearest") else [bool(align_corners)]
    if mode == "nearest" and scales:
        input = input.contiguous()  # The channels-last kernel treats every image as small.
    return upsample(input, ints(size), *corners, *(scales or ()))


def _pairs(pad: Sequence[Any], rank: int) -> list[tuple[Any, Any]]:
    """Torch lists the last axis first, and may leave out leading ones."""
    require(len(pad) % 2 == 0 and len(pad) <= 2 * rank, f"{len(pad)} pads do not suit rank {rank}")
    pairs = list(zip(pad[::2], pad[1::2], strict=True))
    return [(0, 0)] * (rank - len(pairs)) + pairs[::-1]


def infer_pad(input: Value, pad: Sequence[Size], mode: str, value: float | None) -> TensorType:
    require(mode == "constant" or mode in NUMPY_PAD_MODES, f"there is no mode '{mode}'")
    axes = zip(input.shape, _pairs(list(map(dim_of, pad)), input.rank), strict=True)
    return TensorType(input.dtype, tuple(total([dim, *pair]) for dim, pair in axes))


def pad_reference(input: Array, pad: Sequence[int], mode: str, value: float | None) -> Array:
    pairs = _pairs(ints(pad), input.ndim)
    if not pad:
        return input
    if mode == "constant":
        return np.pad(input, pairs, constant_values=value or 0)
    return np.pad(input, pairs, NUMPY_PAD_MODES[mode])  # type: ignore[call-overload]


def pad_kernel(
    input: torch.Tensor, pad: Sequence[int], mode: str, value: float | None
) -> torch.Tensor:
    if mode == "constant" or not pad:
        return functional.pad(input, ints(pad), value=value)
    if len(pad) > 6:  # The other modes pad three axes at most.
        back = [-1, -2, -3]
        moved = pad_kernel(input, pad[:6], mode, value).movedim(back, [2, 1, 0])
        return pad_kernel(moved, pad[6:], mode, value).movedim([2, 1, 0], back)
    # They also want exactly a batch and a channel axis before the padded ones.
    split = input.ndim - len(pad) // 2
    if split == 2:
        return functional.pad(input, ints(pad), mode)
    planes = input.reshape(math.prod(input.shape[:split]), 1, *input.shape[split:])
    padded = functional.pad(planes, ints(pad), mode)
    return padded.reshape(*input.shape[:split], *padded.shape[2:])


TRAITS = (
    Trait("interpolate", interpolate_kernel, interpolate_reference, infer_interpolate),
    Trait("pad", pad_kernel, pad_reference, infer_pad),
)
