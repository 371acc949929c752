"""Fourier transforms as products with the DFT matrix, which every runtime can compute."""

import functools
import math
from collections.abc import Callable
from typing import Any

from modelpress.aten.emitting.emitter import Emitter, axis
from modelpress.aten.emitting.scalars import compute
from modelpress.aten.errors import Inexpressible
from modelpress.aten.rules.indexing import unfold
from modelpress.aten.rules.products import matmul
from modelpress.aten.rules.reduction import reduce
from modelpress.aten.rules.resizing import pad
from modelpress.aten.rules.shape import cat, transpose
from modelpress.ir.graph import Value

Parts = tuple[Value, Value | None]
"""The real part, and the imaginary one unless it is zero."""

_LONGEST = 4096
"""The matrix grows with the square of the length."""


def _along(g: Emitter, signal: Parts, dim: int, n: Any, norm: Any, kind: str) -> Parts:
    """One axis of `fft`, `ifft`, `rfft` or `irfft`. Missing samples are zeros."""
    real, size, inverse = signal[0], g.size(signal[0], dim), kind.startswith("i")
    if n is None or n == -1:
        n = 2 * (size - 1) if kind == "irfft" else size
    if isinstance(n, int) and n > _LONGEST:
        raise Inexpressible(
            f"it transforms {n} points, and a graph takes at most {_LONGEST}. Compute it in the "
            "preprocessing"
        )
    taken = n // 2 + 1 if kind == "irfft" else n
    taken = size if taken is size else compute("minimum", size, taken)
    rows = g.unsqueeze(g.arange(0, taken), 1)
    columns = g.arange(0, n // 2 + 1 if kind == "rfft" else n)
    # Whole turns are dropped while the product is exact, so that float32 angles stay accurate.
    turns = g.cast(g.binary("remainder", g.mul(rows, columns), n), real.dtype)
    angles = g.mul(turns, (2 if inverse else -2) * math.pi / n)
    scales = {"ortho": 1 / compute("sqrt", n), "backward" if inverse else "forward": 1 / n}
    scale = scales.get(norm or "backward", 1)
    if kind == "irfft":  # Each frequency stands for its mirror image too, unless it is its own.
        own = g.binary("eq", g.binary("remainder", g.mul(rows, 2), n), 0)
        scale = g.mul(g.where(own, g.tensor(1, real.dtype), 2), scale)
    cos, sin = (g.mul(g.op(op, input=angles), scale) for op in ("cos", "sin"))

    def times(part: Value, matrix: Value) -> Value:
        part = part if taken is size else g.slice(part, dim, 0, taken)
        return transpose(g, matmul(g, transpose(g, part, dim, -1), matrix), dim, -1)

    if signal[1] is None:
        return times(real, cos), None if kind == "irfft" else times(real, sin)
    first = g.sub(times(real, cos), times(signal[1], sin))
    return first, None if kind == "irfft" else g.add(times(real, sin), times(signal[1], cos))


def _transform(kind: str, g: Emitter, signal: Parts, args: dict[str, Any]) -> Parts:
    rank, sizes, dims = signal[0].rank, args.get("s"), args["dim"]
    if isinstance(dims, int):
        sizes, dims = [args["n"]], [dims]
    dims = [axis(dim, rank) for dim in dims or range(-len(sizes or range(rank)), 0)]
    *others, last = zip(dims, sizes or [None] * rank, strict=False)
    # The last axis is the one that is halved, and so the one that is real.
    steps = [(dim, n, kind.replace("r", "")) for dim, n in others] + [(*last, kind)]
    signal = (g.real(signal[0]), signal[1])
    for dim, n, step in reversed(steps) if kind == "rfft" else steps:
        signal = _along(g, signal, dim, n, args["norm"], step)
    return signal


def _window(g: Emitter, args: dict[str, Any], dtype: str) -> Value:
    """In the middle of a frame of `n_fft` samples."""
    n, length = args["n_fft"], args["win_length"] or args["n_fft"]
    window = args["window"] or g.full([length], 1, dtype)
    return pad(g, window, [(n - length) // 2, (n - length + 1) // 2])


def _stft(g: Emitter, signal: Parts, args: dict[str, Any]) -> Parts:
    (samples, imaginary), n = signal, args["n_fft"]
    if imaginary is not None or args.get("center") or args.get("align_to_window"):
        raise Inexpressible("only a real signal with plain frames has a graph. Use torch.stft so")
    window = _window(g, args, samples.dtype)
    frames = g.mul(unfold(g, samples, -1, n, args["hop_length"] or n // 4), window)
    kind = "fft" if args["onesided"] is False else "rfft"
    norm = "ortho" if args["normalized"] else None
    real, imaginary = _along(g, (frames, None), -1, n, norm, kind)
    return transpose(g, real, -1, -2), imaginary and transpose(g, imaginary, -1, -2)


def _overlap_add(g: Emitter, frames: Value, hop: int) -> Value:
    """Sum [batch, frames, n], each frame `hop` samples after the last, in whole hops.

    Row j holds the j-th hop of every frame. Read back in rows that are one hop shorter, it has
    moved by j hops.
    """
    batch, count, n = g.sizes(frames)
    rows = -(-n // hop)
    padded = pad(g, frames, [0, rows * hop - n, 0, rows])
    hops = g.permute(g.reshape(padded, [batch, count + rows, rows, hop]), [0, 2, 1, 3])
    flat = g.slice(g.reshape(hops, [batch, -1]), 1, 0, -rows * hop)
    return reduce(g, "sum", g.reshape(flat, [batch, rows, -1]), 1)


def _istft(g: Emitter, spectrum: Parts, args: dict[str, Any]) -> Parts:
    """The windowed frames' sum, over the sum of the squared windows."""
    n, length = g.item(args["n_fft"]), args["length"]
    hop = n // 4 if args["hop_length"] is None else g.item(args["hop_length"])
    if args["return_complex"] or not (isinstance(n, int) and isinstance(hop, int)):
        raise Inexpressible("only a real result from frames of a fixed size and step has a graph")
    real, imaginary = (part and transpose(g, g.with_rank(part, 3), 1, 2) for part in spectrum)
    assert real is not None
    # Of a two-sided spectrum, torch too reads only the first half.
    norm = "ortho" if args["normalized"] else None
    frames, _ = _along(g, (real, imaginary), 2, n, norm, "irfft")
    window, count = _window(g, args, frames.dtype), g.size(frames, 1)
    squares = g.expand(g.mul(window, window), [1, count, n])
    start, end = n // 2 if args["center"] else 0, n + hop * (count - 1)
    length = None if length is None else g.item(length)
    end = end - start if length is None else compute("minimum", end, start + length)
    sums = (_overlap_add(g, part, hop) for part in (g.mul(frames, window), squares))
    wave = g.div(*(g.slice(total, 1, start, end) for total in sums))
    if length is not None and not (isinstance(length, int) and wave.shape[1] == length):
        # Too many zeros are added, as none may be missing, and some targets have no empty tensors.
        shape = [g.size(wave, 0), length]
        longer = cat(g, [wave, g.full(shape, 0, wave.dtype)], 1)
        wave = g.reshape(g.slice(longer, 1, 0, length), shape)
    return g.with_rank(wave, spectrum[0].rank - 1), None


TRANSFORMS: dict[str, Callable[..., Parts]] = {
    f"fft_{kind}{axes}": functools.partial(_transform, kind)
    for kind in ("fft", "ifft", "rfft", "irfft")
    for axes in ("", "2", "n")
}
TRANSFORMS |= {"stft": _stft, "istft": _istft}
