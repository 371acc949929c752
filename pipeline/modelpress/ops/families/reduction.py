"""Reductions. As in ATen, no `dims` means all of them, and integers accumulate in int64."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from modelpress.ir.graph import Value
from modelpress.ir.types import Array, TensorType
from modelpress.ops.dims import Shape, dim_at
from modelpress.ops.trait import Trait


def _axes(dims: Sequence[int], rank: int) -> tuple[int, ...]:
    return tuple(dims or range(rank)) if rank else ()


def _reduced(input: Value, dims: Sequence[int], keepdim: bool) -> Shape:
    axes = _axes(dims, input.rank)
    for axis in axes:
        dim_at(input, axis)
    kept = [(axis, dim) for axis, dim in enumerate(input.shape) if keepdim or axis not in axes]
    return tuple(1 if axis in axes else dim for axis, dim in kept)


def _summed_dtype(dtype: Any) -> str:
    return np.dtype(dtype).name if np.dtype(dtype).kind == "f" else "int64"


def _accumulate(formula: Callable[..., Any], input: Array, **options: Any) -> Array:
    wide = np.float64 if input.dtype.kind == "f" else np.int64
    return np.asarray(formula(input, dtype=wide, **options), _summed_dtype(input.dtype))


def reduction(
    name: str, kernel: Callable[..., Any], formula: Callable[..., Any], accumulates: bool
) -> Trait:
    def infer(input: Value, dims: Sequence[int], keepdim: bool) -> TensorType:
        dtype = _summed_dtype(input.dtype) if accumulates else input.dtype
        return TensorType(dtype, _reduced(input, dims, keepdim))

    def reference(input: Array, dims: Sequence[int], keepdim: bool) -> Array:
        options = {"axis": _axes(dims, input.ndim), "keepdims": keepdim}
        return _accumulate(formula, input, **options) if accumulates else formula(input, **options)

    return Trait(name, lambda input, dims, keepdim: kernel(input, dims, keepdim), reference, infer)


def prod_kernel(input: torch.Tensor, dims: Sequence[int], keepdim: bool) -> torch.Tensor:
    for dim in sorted(_axes(dims, input.ndim), reverse=True) or [0]:
        input = input.prod(dim, keepdim)
    return input


def position(name: str, formula: Callable[..., Any]) -> Trait:
    def infer(input: Value, dim: int, keepdim: bool) -> TensorType:
        return TensorType("int64", _reduced(input, [dim], keepdim))

    def reference(input: Array, dim: int, keepdim: bool) -> Array:
        return formula(input, axis=dim if input.ndim else None, keepdims=keepdim)

    return Trait(name, getattr(torch, name), reference, infer)


def infer_cumsum(input: Value, dim: int) -> TensorType:
    _reduced(input, [dim], True)
    return TensorType(_summed_dtype(input.dtype), input.shape)


def cumsum_reference(input: Array, dim: int) -> Array:
    return _accumulate(np.cumsum, input, axis=dim).reshape(input.shape)


TRAITS = (
    reduction("sum", torch.sum, np.sum, accumulates=True),
    reduction("mean", torch.mean, np.mean, accumulates=True),
    reduction("prod", prod_kernel, np.prod, accumulates=True),
    reduction("amax", torch.amax, np.max, accumulates=False),
    reduction("amin", torch.amin, np.min, accumulates=False),
    position("argmax", np.argmax),
    position("argmin", np.argmin),
    Trait("cumsum", torch.cumsum, cumsum_reference, infer_cumsum),
)
