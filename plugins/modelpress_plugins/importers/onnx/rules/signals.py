"""Fourier transforms, as matrix products. The last axis holds real and imaginary parts."""

import math
from typing import Any

import torch

from modelpress_plugins.importers.onnx.emitter import Emitter, Number, Tensor, fixed, is_known
from modelpress_plugins.importers.onnx.errors import Unsupported
from modelpress_plugins.importers.onnx.rules.table import rule

_LONGEST = 4096
"""The matrix grows with the square of the length."""


def _transform(g: Emitter, x: Tensor, length: Number, bins: Number, inverse: bool) -> Tensor:
    """From [..., time, 1 or 2] to [..., bins, 2]. A shorter signal counts as ending in zeros."""
    if is_known(length) and length > _LONGEST:
        raise Unsupported(f"it has over {_LONGEST} points")
    x = x.slice(-2, 0, length)
    turns = (g.arange(x.shape[-2]).unsqueeze(1) * g.arange(bins)).remainder(length)
    angles = turns.to(torch.float64) * (2 * math.pi if inverse else -2 * math.pi) / length
    cosines, sines = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
    real, imaginary = (x.select(-1, 0).matmul(wave) for wave in (cosines, sines))
    if fixed("number of parts", x.shape[-1]) == 2:
        real = real - x.select(-1, 1).matmul(sines)
        imaginary = imaginary + x.select(-1, 1).matmul(cosines)
    result = g.op("stack", [real, imaginary], -1)
    return result / length if inverse else result


@rule("DFT")
def dft(
    g: Emitter,
    x: Tensor,
    length: Tensor | None = None,
    axis: Any = None,
    inverse: int = 0,
    onesided: int = 0,
    *,
    opset: int,
) -> Tensor:
    if inverse and onesided:
        raise Unsupported("it is a one-sided inverse")
    axis = axis.item() if isinstance(axis, Tensor) else axis
    axis = (axis if axis is not None else -2 if opset >= 20 else 1) % x.rank

    def along(dim: int) -> Tensor:
        size = x.shape[dim] if length is None else length.item()
        bins = size // 2 + 1 if onesided else size
        return _transform(g, x.transpose(dim, -2), size, bins, bool(inverse)).transpose(dim, -2)

    return g.choose(axis, x.rank - 1, along)


@rule("STFT")
def stft(
    g: Emitter, x: Tensor, step: Tensor, window: Any = None, length: Any = None, onesided: int = 1
) -> Tensor:
    size = window.shape[0] if length is None else length.item()
    x = x if x.rank == 3 else x.unsqueeze(2)
    frames = x.unfold(1, size, step.item()).transpose(2, 3)
    frames = frames if window is None else frames * window.unsqueeze(1)
    return _transform(g, frames, size, size // 2 + 1 if onesided else size, False)
