"""What is known about a value before the graph runs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from modelpress.serving.specs import Array

Dim: TypeAlias = int | str | None
"""A size, the name of a dynamic input dimension, or None when only running can tell."""

DTYPES = ("float32", "float64", "float16", "int64", "int32", "int16", "int8", "uint8", "bool")


@dataclass(frozen=True)
class TensorType:
    """A tensor of known dtype and rank or, with `sequence`, a list of any number of them."""

    dtype: str
    shape: tuple[Dim, ...]
    sequence: bool = False

    @classmethod
    def of(cls, array: Array) -> TensorType:
        return cls(array.dtype.name, array.shape)

    @property
    def is_static(self) -> bool:
        return all(isinstance(dim, int) for dim in self.shape)

    def __str__(self) -> str:
        dims = ", ".join("?" if dim is None else str(dim) for dim in self.shape)
        return f"list of {self.dtype}[{dims}]" if self.sequence else f"{self.dtype}[{dims}]"


@dataclass(frozen=True)
class ModuleCall:
    """One call of a source module: `layer1.0.relu`, `torch.nn.modules.activation.ReLU`, call 1."""

    path: str
    cls: str
    call: int = 0


@dataclass(frozen=True, eq=False)
class QuantizedWeight:
    """Symmetric weights: real = integers * scale, with one scale per index of `axis`.

    A matrix may instead have scales of shape [rows, groups], each for as many columns in a row.
    """

    integers: Array
    """int8, whatever `bits` is."""
    scale: Array
    axis: int = 0
    bits: int = 8

    def steps(self) -> Array:
        """The scales, in a shape that broadcasts against the integers."""
        if self.scale.ndim == 2:
            return self.scale.repeat(self.integers.shape[1] // self.scale.shape[1], axis=1)
        return self.scale.reshape([-1 if a == self.axis else 1 for a in range(self.integers.ndim)])

    def dequantize(self) -> Array:
        return self.integers.astype(np.float32) * self.steps()
