"""Ops that make a tensor from numbers."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from modelpress.ir.graph import Value
from modelpress.ir.types import Array, TensorType
from modelpress.ops.dims import Size, dim_of, ints, require, shared_dtype
from modelpress.ops.tensors import torch_dtype
from modelpress.ops.trait import Trait


def infer_full(size: Sequence[Size], value: Any, dtype: str) -> TensorType:
    return TensorType(dtype, tuple(map(dim_of, size)))


def full_reference(size: Sequence[int], value: Any, dtype: str) -> Array:
    return np.full(ints(size), value, dtype)


def full_kernel(size: Sequence[int], value: Any, dtype: str) -> torch.Tensor:
    return torch.full(ints(size), value, dtype=torch_dtype(dtype))


def _arange_length(start: float, end: float, step: float) -> int:
    require(step != 0, "the step is zero")
    if isinstance(start, int) and isinstance(end, int) and isinstance(step, int):
        return len(range(start, end, step))
    return max(math.ceil((end - start) / step), 0)


def infer_arange(start: Value, end: Value, step: Value) -> TensorType:
    dtype = shared_dtype(start, end, step)
    first, last, stride = (None if v.data is None else v.data.item() for v in (start, end, step))
    if first is not None and last is not None and stride is not None:
        return TensorType(dtype, (_arange_length(first, last, stride),))
    return TensorType(dtype, (dim_of(end) if first == 0 and stride == 1 else None,))


def arange_reference(start: Array, end: Array, step: Array) -> Array:
    length = _arange_length(start.item(), end.item(), step.item())
    return (start.item() + np.arange(length) * step.item()).astype(start.dtype)


def arange_kernel(start: torch.Tensor, end: torch.Tensor, step: torch.Tensor) -> torch.Tensor:
    bounds = start.item(), end.item(), step.item()
    if _arange_length(*bounds) == 0:
        return start.new_empty(0)
    return torch.arange(*bounds, dtype=start.dtype)


TRAITS = (
    Trait("full", full_kernel, full_reference, infer_full, tags=["expansion"]),
    Trait("arange", arange_kernel, arange_reference, infer_arange),
)
