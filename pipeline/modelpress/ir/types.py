"""What is known about a value before the graph runs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from modelpress.host.schemes import GridSpec
from modelpress.serving.specs import Array

Dim: TypeAlias = int | str | None
"""A size, the name of a dynamic input dimension, or None when only running can tell."""

DTYPES = ("float32", "float64", "float16", "int64", "int32", "int16", "int8", "uint8", "bool")


@dataclass(frozen=True)
class TensorType:
    """A tensor of known dtype and rank or, with `sequence`, a list of any number of them."""

    dtype: str
    """NumPy's name, such as `float32`."""
    shape: tuple[Dim, ...]
    """A size, a dynamic dimension's name or None for each axis."""
    sequence: bool = False
    """Whether this is a list of such tensors."""

    @classmethod
    def of(cls, array: Array) -> TensorType:
        """The type of an array."""
        return cls(array.dtype.name, array.shape)

    @property
    def is_static(self) -> bool:
        """Whether every size is a known number."""
        return all(isinstance(dim, int) for dim in self.shape)

    def __str__(self) -> str:
        dims = ", ".join("?" if dim is None else str(dim) for dim in self.shape)
        return f"list of {self.dtype}[{dims}]" if self.sequence else f"{self.dtype}[{dims}]"


@dataclass(frozen=True)
class ModuleCall:
    """One call of a source module: `layer1.0.relu`, `torch.nn.modules.activation.ReLU`, call 1."""

    path: str
    """The module's name in `named_modules()`."""
    cls: str
    """The qualified name of its class."""
    call: int = 0
    """How many calls of the same module came before."""


@dataclass(frozen=True, eq=False)
class QuantizedWeight:
    """Integer weights: real = (integers - zero_point) * scale."""

    integers: Array
    """int8, whatever `bits` is."""
    scale: Array
    """One per index of `axis`. A matrix may instead have [rows, groups of adjacent columns]."""
    axis: int = 0
    """The axis that a vector of scales runs along."""
    bits: int = 8
    """How many bits the integers need, as signed numbers."""
    zero_point: Array | None = None
    """The integer that stands for zero, for each scale, as int8. None for symmetric weights."""
    storage_only: bool = False
    """Whether the integers only make the file small: the layer computes in float, and does not
    round its input. Set it for a transposed convolution, and for a table that no layer shares."""

    def __post_init__(self) -> None:
        zero = self.zero_point
        if zero is not None and (zero.shape, zero.dtype) != (self.scale.shape, np.int8):
            raise ValueError("zero points must be int8, in the shape of their scales")

    @property
    def bounds(self) -> tuple[int, int]:
        """The lowest and highest integer allowed."""
        return GridSpec(bits=self.bits, symmetric=self.zero_point is None).bounds

    def steps(self) -> Array:
        """The scales, in a shape that broadcasts against the integers."""
        return self._spread(self.scale)

    def offsets(self) -> Array:
        """The zero points as float32, in a shape that broadcasts against the integers."""
        if self.zero_point is None:
            return np.zeros((), np.float32)
        return self._spread(self.zero_point.astype(np.float32))

    def dequantize(self) -> Array:
        """The float32 weights that the integers stand for."""
        real = self.integers.astype(np.float32)
        if self.zero_point is not None:
            real -= self.offsets()
        return np.multiply(real, self.steps(), out=real)

    def _spread(self, array: Array) -> Array:
        if array.ndim == 2:
            return array.repeat(self.integers.shape[1] // array.shape[1], axis=1)
        return array.reshape([-1 if a == self.axis else 1 for a in range(self.integers.ndim)])
