"""Pooling over one to three spatial axes."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from modelpress.ir.graph import Value
from modelpress.ir.types import Array, TensorType
from modelpress.ops.dims import Shape, require, window_count
from modelpress.ops.families.precision import in_float
from modelpress.ops.trait import Trait
from modelpress.ops.windows import Ints, taps

pooling = functools.partial(Trait, tags=["pooling"])


def _counts(
    shape: Shape, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil_mode: bool
) -> list[Any]:
    require(len(shape) == len(kernel) + 2, f"the input must have {len(kernel)} spatial axes")
    axes = zip(shape[2:], kernel, stride, padding, dilation, strict=True)
    return [window_count(*axis, ceil_mode) for axis in axes]


def _windows(
    padded: Array, kernel: Ints, counts: Ints, stride: Ints, dilation: Ints, fill: Any
) -> Iterator[Array]:
    """What each kernel position meets. `fill` stands where ceil mode runs past the padding."""
    overhang = np.pad(padded, [(0, 0), (0, 0), *((0, s) for s in stride)], constant_values=fill)
    return (overhang[window] for _, window in taps(kernel, counts, stride, dilation))


def _pad(x: Array, padding: Ints, fill: Any) -> Array:
    return np.pad(x, [(0, 0), (0, 0), *((pad, pad) for pad in padding)], constant_values=fill)


def _by_rank(name: str) -> Callable[..., torch.Tensor]:
    return lambda input, **args: getattr(functional, f"{name}{input.ndim - 2}d")(input, **args)


def infer_pool(
    input: Value,
    kernel_size: Ints,
    stride: Ints,
    padding: Ints,
    ceil_mode: bool,
    dilation: Ints | None = None,
    **_: Any,
) -> TensorType:
    dilation = dilation or [1] * len(kernel_size)
    counts = _counts(input.shape, kernel_size, stride, padding, dilation, ceil_mode)
    return TensorType(input.dtype, (*input.shape[:2], *counts))


def max_pool_reference(
    input: Array, kernel_size: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil_mode: bool
) -> Array:
    counts = _counts(input.shape, kernel_size, stride, padding, dilation, ceil_mode)
    lowest = -np.inf if input.dtype.kind == "f" else np.iinfo(input.dtype).min
    windows = _windows(_pad(input, padding, lowest), kernel_size, counts, stride, dilation, lowest)
    return functools.reduce(np.maximum, windows)


@in_float
def avg_pool_reference(
    input: Array,
    kernel_size: Ints,
    stride: Ints,
    padding: Ints,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> Array:
    dense = [1] * len(kernel_size)
    counts = _counts(input.shape, kernel_size, stride, padding, dense, ceil_mode)

    def window_sums(array: Array, fill: int) -> Array:
        windows = _windows(_pad(array, padding, fill), kernel_size, counts, stride, dense, 0)
        return functools.reduce(np.add, windows)

    counted = np.ones((1, 1, *input.shape[2:]), input.dtype)
    divisor = divisor_override or window_sums(counted, int(count_include_pad))
    return window_sums(input, 0) / divisor


def avg_pool_kernel(
    input: torch.Tensor, kernel_size: Ints, stride: Ints, padding: Ints, **options: Any
) -> torch.Tensor:
    if input.ndim == 3:  # avg_pool1d has no divisor_override.
        window = [1, *kernel_size], [1, *stride], [0, *padding]
        return avg_pool_kernel(input.unsqueeze(2), *window, **options)[:, :, 0]
    pool = _by_rank("avg_pool")
    return pool(input, kernel_size=kernel_size, stride=stride, padding=padding, **options)


def infer_adaptive_pool(input: Value, output_size: Ints) -> TensorType:
    require(input.rank == len(output_size) + 2, f"{input.type} does not suit {output_size}")
    return TensorType(input.dtype, (*input.shape[:2], *output_size))


def adaptive(name: str, reduce: Callable[..., Array]) -> Trait:
    """Bins are boxes, so both the mean and the maximum can be taken an axis at a time."""

    def pool(x: Array, output_size: Ints) -> Array:
        for axis, bins in enumerate(output_size, start=2):
            size = x.shape[axis]
            spans = [range(i * size // bins, -(-(i + 1) * size // bins)) for i in range(bins)]
            x = np.stack([reduce(x.take(span, axis), axis=axis) for span in spans], axis)
        return x

    return pooling(name, _by_rank(name), in_float(pool), infer_adaptive_pool)


TRAITS = (
    pooling("max_pool", _by_rank("max_pool"), max_pool_reference, infer_pool),
    pooling("avg_pool", avg_pool_kernel, avg_pool_reference, infer_pool),
    adaptive("adaptive_avg_pool", np.mean),
    adaptive("adaptive_max_pool", np.max),
)
