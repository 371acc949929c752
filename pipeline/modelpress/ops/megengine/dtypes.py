"""Dtypes that carry their own scale: real = scale * (integer - zero_point)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from modelpress.ops.dims import require
from modelpress.ops.tensors import dtype_name, torch_dtype

FLOATS = ("float16", "bfloat16", "float32", "float64")
QUANTIZED = {  # The dtype that stores it, and its lowest and highest integer.
    "qint4": ("int8", -8, 7),
    "quint4": ("uint8", 0, 15),
    "qint8": ("int8", -128, 127),
    "quint8": ("uint8", 0, 255),
    "qint32": ("int32", -(2**31), 2**31 - 1),
}

Spelling = str | Sequence[Any] | None
"""A dtype as a node's argument: "float16", ["qint8", scale] or ["quint8", scale, zero_point]."""


@dataclass(frozen=True)
class DType:
    name: str
    scale: float = 1.0
    zero_point: int = 0

    @classmethod
    def parse(cls, spelling: str | Sequence[Any]) -> DType:
        if isinstance(spelling, str):
            require(spelling not in QUANTIZED, f"{spelling} needs a scale")
            return cls(dtype_name(torch_dtype(spelling)))
        dtype = cls(*spelling)
        require(dtype.is_quantized, f"'{dtype.name}' is none of {', '.join(QUANTIZED)}")
        require(dtype.scale > 0, f"the scale {dtype.scale} is not positive")
        low, high = dtype.limits
        allowed = range(high + 1 if low == 0 else 1)
        require(dtype.zero_point in allowed, f"{dtype.name} has no zero point {dtype.zero_point}")
        return dtype

    @classmethod
    def of(cls, operand: Any, spelling: Spelling) -> DType:
        """The dtype of a value, array or tensor, which `spelling` may declare to be quantized."""
        stored = dtype_name(operand.dtype)
        dtype = cls.parse(spelling or stored)
        require(dtype.storage == stored, f"{dtype.name} is held in {dtype.storage}, not {stored}")
        return dtype

    @property
    def is_float(self) -> bool:
        return self.name in FLOATS

    @property
    def is_quantized(self) -> bool:
        return self.name in QUANTIZED

    @property
    def storage(self) -> str:
        return QUANTIZED[self.name][0] if self.is_quantized else self.name

    @property
    def limits(self) -> tuple[int, int]:
        if self.is_quantized:
            return QUANTIZED[self.name][1:]
        return int(np.iinfo(self.name).min), int(np.iinfo(self.name).max)

    def centred(self, item: Any, compute: str) -> Any:
        """An array or tensor in the dtype `compute`, without its zero point."""
        item = _cast(item, compute)
        return item - self.zero_point if self.zero_point else item

    def real(self, item: Any, compute: str) -> Any:
        return scaled(self.centred(item, compute), self.scale)

    def store(self, real: Any) -> Any:
        """An array or tensor in this dtype: round halves away from zero, and saturate."""
        if not self.is_float:
            steps, library = real / self.scale, library_of(real)
            rounded = library.trunc(steps + library.sign(steps) / 2)
            real = (rounded + self.zero_point).clip(*self.limits)
        return _cast(real, self.storage)


def library_of(item: Any) -> Any:
    """torch for a tensor and NumPy for an array, to call a function that both have."""
    return torch if isinstance(item, torch.Tensor) else np


def _cast(item: Any, dtype: str) -> Any:
    if isinstance(item, torch.Tensor):
        return item.to(torch_dtype(dtype))
    return item.astype(dtype, copy=False)


def scaled(item: Any, scale: float) -> Any:
    return item if scale == 1 else item * scale


def accumulator(data: DType, filter: DType) -> DType:
    """The dtype that a sum of products has by default."""
    kinds = data.name, filter.name
    require(
        data.name == filter.name or kinds == ("quint4", "qint4"),
        f"{data.name} data cannot meet a {filter.name} filter",
    )
    if data.is_quantized:
        return DType("qint32", data.scale * filter.scale)
    return DType("int32") if data.name == "int8" else data
