"""The dtype rules that several families share."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from modelpress.ir.graph import Value
from modelpress.ir.types import Array, TensorType


def float_dtype(dtype: Any) -> str:
    """ATen computes real functions of integers in float32."""
    return np.dtype(dtype).name if np.dtype(dtype).kind == "f" else "float32"


def same_type(input: Value, **_: Any) -> TensorType:
    return input.type


def float_type(input: Value, **_: Any) -> TensorType:
    return TensorType(float_dtype(input.dtype), input.shape)


def widened(array: Array) -> Array:
    """The array in at least float32, in which ATen computes even for float16."""
    return array if array.dtype == np.float64 else array.astype(np.float32, copy=False)


def in_float(function: Callable[..., Any]) -> Callable[..., Array]:
    """A reference that computes in at least float32, and gives its input's float dtype."""

    @functools.wraps(function)
    def reference(input: Array, **args: Any) -> Array:
        return np.asarray(function(widened(input), **args), float_dtype(input.dtype))

    return reference
