"""Running a build here as a phone would: in fp16, but for the layers that are marked.

ncnn itself computes each layer, in float32, and its blobs are rounded in between. So every kind of
layer is simulated, and so is all that a rule does inside one op.
"""

import functools
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import ncnn
import numpy as np

from modelpress.api import Array, BuildInfo
from modelpress_plugins.targets.ncnn.files import Line
from modelpress_plugins.targets.ncnn.layers import (
    FEATURE_MASK,
    INT8_TERM,
    NO_FP16,
    REQUANTIZED,
    SOURCES,
)
from modelpress_plugins.targets.ncnn.network import BINARY_OPS
from modelpress_plugins.targets.ncnn.runtime import Session

_ROUNDING_ERROR = 0.42 * 2**-11
"""The RMS error of rounding a number to fp16, over the number."""
_LARGEST_FP16, _NOISE_LENGTH = 65504, 1 << 20


def load(folder: Path, info: BuildInfo, threads: int | None) -> Callable[..., list[Array]] | None:
    """None if all layers are marked."""
    session = Fp16Session(folder, info, threads)
    return session if session.in_fp16 else None


class Fp16Session(Session):
    def __init__(self, folder: Path, info: BuildInfo, threads: int | None) -> None:
        super().__init__(folder, info, threads)
        self.in_fp16: Collection[str] = {
            line.name
            for line in self.lines
            if line.type not in SOURCES and _integer(line, FEATURE_MASK) & NO_FP16 != NO_FP16
        }
        """The names of the layers to simulate."""

    def __call__(self, *inputs: Array) -> list[Array]:
        with np.errstate(all="ignore"):
            return self.read(inputs, self.details.outputs)

    def extractor(self, sample: Sequence[Array]) -> Any:
        extractor, random = super().extractor(sample), np.random.default_rng(0)
        halved = [line for line in self.lines if line.name in self.in_fp16]
        rounded = {blob for line in halved for blob in line.inputs + line.outputs}
        unread: dict[str, Array] = {}
        for line, blob, array in self._blobs(extractor):
            operands = [unread.pop(name) for name in line.inputs if name in unread]
            if blob not in rounded:
                continue
            if line.name in self.in_fp16 and operands:
                array = _with_inner_errors(line, operands[0], array, random)
            unread[blob] = rounded_to_fp16(array)
            extractor.input(blob, ncnn.Mat(unread[blob]).clone())
        return extractor

    def peaks(self, inputs: Sequence[Array]) -> dict[str, float]:
        """Each float blob's largest magnitude when nothing is rounded. NaN counts as infinite."""
        peaks: dict[str, float] = {}
        for sample in self.samples(inputs):
            for _, blob, array in self._blobs(super().extractor(sample)):
                peak = float(max(array.max(), -array.min()))
                peaks[blob] = max(peaks.get(blob, 0.0), math.inf if math.isnan(peak) else peak)
        return peaks

    def run_with(self, in_fp16: Collection[str], inputs: Sequence[Array]) -> list[Array]:
        """The outputs if these layers, and no others, compute in fp16."""
        self.in_fp16 = in_fp16
        return self(*inputs)

    def _blobs(self, extractor: Any) -> Iterator[tuple[Line, str, Array]]:
        """Run one layer at a time, and give each float blob before any layer reads it."""
        tokens = [f"in{index}" for index, feed in enumerate(self.details.inputs) if feed.vocabulary]
        integers = set(tokens)
        for line in self.lines:
            is_int8 = (
                line.type.startswith("Convolution") and _integer(line, INT8_TERM) > REQUANTIZED
            )
            if is_int8 or (line.type == "Split" and line.inputs[0] in integers):
                integers.update(line.outputs)
            for blob in line.outputs:
                if blob not in integers:
                    yield line, blob, self.blob(extractor, blob)


def rounded_to_fp16(array: Array) -> Array:
    """As float32. Adding a number 2¹³ times as large rounds, far faster than NumPy converts."""
    array = np.ascontiguousarray(array, np.float32)
    if not (array.size and -_LARGEST_FP16 <= array.min() <= array.max() <= _LARGEST_FP16):
        return array.astype(np.float16).astype(np.float32)
    large = (array.view(np.uint32) & 0x7F800000).view(np.float32)
    np.maximum(large, 2.0**-14, out=large)
    large *= 1.5 * 2**13
    result = array + large
    result -= large
    return result


@functools.cache
def _noise() -> Array:
    return np.random.default_rng(0).standard_normal(2 * _NOISE_LENGTH, np.float32)


def _normal(shape: Sequence[int], random: np.random.Generator) -> Array:
    """A stretch of one table, as drawing anew would take most of a simulation's time."""
    start, count = random.integers(_NOISE_LENGTH), math.prod(shape)
    stretch = _noise()[start : start + count]
    return stretch.reshape(shape) if len(stretch) == count else np.resize(stretch, shape)


def _integer(line: Line, id: int) -> int:
    return int(line.params.get(id, 0))


def _with_inner_errors(
    line: Line, operand: Array, result: Array, random: np.random.Generator
) -> Array:
    """The result, with what fp16 does to a layer's constant or to its sums."""
    if line.type == "BinaryOp" and _integer(line, 1):
        code, scalar = _integer(line, 0), np.float32(np.float16(float(line.params.get(2, 0))))
        for plain, swapped, function in BINARY_OPS.values():
            if code in (plain, swapped):
                return function(operand, scalar) if code == plain else function(scalar, operand)
    if line.type == "Convolution" and (terms := _winograd_terms(line, len(operand))):
        # Some places in a tile err far more than others.
        by_place = _normal(result.shape[1:], random)
        return result + _error_of_sums(result, terms, random) * by_place
    if "onvolution" in line.type:
        terms = _integer(line, 6) // max(1, _integer(line, 0))
    else:
        terms = operand.shape[-1] if line.type in ("InnerProduct", "Gemm", "MatMul") else 0
    return result + _error_of_sums(result, terms, random) if terms > 1 else result


def _winograd_terms(line: Line, inputs: int) -> int:
    """How long a plain sum would err as much as Winograd's algorithm. 0 where that is not used.

    The factors are fitted to ncnn's ARM kernels, which take larger tiles up to 128 channels.
    """
    window = [line.params.get(id) for id in (1, 11, 2, 12, 3, 13)]
    channels = max(inputs, _integer(line, 0))
    if window != ["3", "3", "1", "1", "1", "1"] or channels < 16:
        return 0
    return 9 * (inputs + 10) * (52 if channels <= 128 else 4)


def _error_of_sums(result: Array, terms: int, random: np.random.Generator) -> Array:
    """Noise for what rounding each partial sum adds, which x86 cannot be made to do.

    The square of a partial sum grows evenly to that of the channel's results, so the errors of n
    terms add up to sqrt(n / 2) roundings of a result. What an activation cut to zero stays so.
    """
    within_channel = (1, 2) if result.ndim == 3 else (0,)
    size = np.sqrt(np.square(result).mean(within_channel, keepdims=True))
    noise = _normal(result.shape, random) * (
        size * np.float32(_ROUNDING_ERROR * math.sqrt(terms / 2))
    )
    noise *= result != 0
    return noise
