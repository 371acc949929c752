"""Sliding windows in NumPy, for any number of spatial axes, with channels first."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from modelpress.ir.types import Array

Ints = Sequence[int]


def taps(kernel: Ints, counts: Ints, stride: Ints, dilation: Ints) -> Iterator[tuple[Any, Any]]:
    """Each position in the kernel, and the part of a padded array that it meets, as indices."""
    for tap in np.ndindex(*kernel):
        axes = zip(tap, counts, stride, dilation, strict=True)
        window = [slice(k * d, k * d + (n - 1) * s + 1, s) for k, n, s, d in axes]
        yield (..., *tap), (..., *window)


def correlate(
    data: Array, filter: Array, sizes: Ints, stride: Ints, padding: Ints, dilation: Ints
) -> Array:
    """Cross-correlate (n, g * ic, ...) with (g, oc, ic, kernel...) into (n, g * oc, sizes...)."""
    groups, outs, ins, *kernel = filter.shape
    batch, positions = len(data), int(np.prod(sizes))
    padded = np.pad(data, [(0, 0), (0, 0), *((pad, pad) for pad in padding)])
    rows = filter.reshape(groups, outs, -1)
    result = np.empty((batch, groups, outs, positions), data.dtype)
    # Unfolding one sample at a time bounds the memory.
    columns = np.empty((groups * ins, *kernel, *sizes), data.dtype)
    by_tap = np.moveaxis(columns, range(1, 1 + len(kernel)), range(-len(kernel), 0))
    for sample in range(batch):
        for tap, window in taps(kernel, sizes, stride, dilation):
            by_tap[tap] = padded[sample][window]
        result[sample] = rows @ columns.reshape(groups, -1, positions)
    return result.reshape(batch, groups * outs, *sizes)


def correlate_backward(
    data: Array, filter: Array, sizes: Ints, stride: Ints, padding: Ints, dilation: Ints
) -> Array:
    """The adjoint of `correlate`: spread (n, g * oc, ...) over (n, g * ic, sizes...)."""
    groups, outs, ins, *kernel = filter.shape
    batch, _, *counts = data.shape
    rows = data.reshape(batch, groups, outs, int(np.prod(counts)))
    padded = [size + 2 * pad for size, pad in zip(sizes, padding, strict=True)]
    result = np.zeros((batch, groups * ins, *padded), data.dtype)
    for tap, window in taps(kernel, counts, stride, dilation):
        spread = np.ascontiguousarray(filter[tap].swapaxes(1, 2)) @ rows
        result[window] += spread.reshape(batch, groups * ins, *counts)
    inside: Any = (..., *(slice(p, p + n) for n, p in zip(sizes, padding, strict=True)))
    return result[inside]
