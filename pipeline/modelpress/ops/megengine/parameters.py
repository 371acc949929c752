"""What the convolution operators share: their parameters, layouts and dtype rules."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch

from modelpress.ir.types import Dim
from modelpress.ops.arguments import arguments_of
from modelpress.ops.dims import Shape, require
from modelpress.ops.megengine.dtypes import DType, Spelling, accumulator, library_of, scaled
from modelpress.ops.trait import Trait

CHOICES = {
    "sparse": ("DENSE", "GROUP"),
    "mode": ("CROSS_CORRELATION", "CONVOLUTION"),
    "compute_mode": ("DEFAULT", "FLOAT32"),
}
FORMATS = {2: ("NCHW", "NHWC"), 3: ("NCDHW", "NDHWC")}


class FilterMeta(NamedTuple):
    """A filter's sizes. `outs` and `ins` count the channels of all groups."""

    groups: Dim
    outs: Dim
    ins: Dim
    kernel: Shape


@dataclass(frozen=True, kw_only=True)
class Operator:
    """An immutable set of parameters. `stride`, `pad` and `dilate` have an entry per axis.

    A subclass gives `infer`, `run` and `macs`, which take its inputs alone. `run` computes in NumPy
    for arrays and in torch for tensors, so it is both the reference and the kernel.
    """

    axes: ClassVar[int] = 2

    stride: Sequence[int] = (1, 1)
    pad: Sequence[int] = (0, 0)
    dilate: Sequence[int] = (1, 1)
    format: str = "NCHW"
    sparse: str = "DENSE"
    mode: str = "CROSS_CORRELATION"
    compute_mode: str = "DEFAULT"
    data_dtype: Spelling = None
    filter_dtype: Spelling = None

    def __post_init__(self) -> None:
        for field in fields(self):
            if isinstance(setting := getattr(self, field.name), list):
                object.__setattr__(self, field.name, tuple(setting))
        for name, choices in {**CHOICES, "format": FORMATS[self.axes]}.items():
            require(getattr(self, name) in choices, f"{name} must be {' or '.join(choices)}")
        for name in ("stride", "pad", "dilate"):
            require(len(getattr(self, name)) == self.axes, f"{name} needs {self.axes} entries")

    @classmethod
    def trait(cls) -> Trait:
        """The op of this name, whose arguments are its inputs and any of its parameters."""
        parameters = {field.name for field in fields(cls)}

        def method(name: str) -> Callable[..., Any]:
            def call(*leading: Any, **args: Any) -> Any:
                operator = cls(**{key: args[key] for key in args if key in parameters})
                inputs = {key: args[key] for key in args if key not in parameters}
                return getattr(operator, name)(*leading, **inputs)

            return call

        run, infer, macs = method("run"), method("infer"), method("macs")
        arguments = arguments_of(cls.infer, cls)  # type: ignore[attr-defined]
        return Trait(cls.__name__, run, run, infer, macs, arguments, tags=["product"])

    @property
    def channels_last(self) -> bool:
        return self.format.endswith("C")

    def unpack(self, shape: Sequence[Dim]) -> tuple[Any, Any, tuple[Any, ...]]:
        """The batch, the channels and the spatial sizes of data in this format."""
        require(len(shape) == self.axes + 2, f"{self.format} data cannot have {len(shape)} axes")
        if self.channels_last:
            return shape[0], shape[-1], tuple(shape[1:-1])
        return shape[0], shape[1], tuple(shape[2:])

    def pack(self, batch: Dim, channels: Dim, sizes: Sequence[Dim]) -> tuple[Any, ...]:
        return (batch, *sizes, channels) if self.channels_last else (batch, channels, *sizes)

    def filter_meta(self, shape: Sequence[Dim]) -> FilterMeta:
        rank = self.axes + (3 if self.sparse == "GROUP" else 2)
        require(len(shape) == rank, f"a {self.sparse} filter has {rank} axes, not {len(shape)}")
        groups, *rest = shape if self.sparse == "GROUP" else (1, *shape)
        outs, ins, kernel = self.unpack(rest)
        return FilterMeta(groups, _times(groups, outs), _times(groups, ins), kernel)

    def geometry(self, sizes: Shape, kernel: Shape) -> list[tuple[Dim, Dim, int, int, int]]:
        return list(zip(sizes, kernel, self.stride, self.pad, self.dilate, strict=True))

    def products(self, narrow: Sequence[int], filter: Sequence[int]) -> int:
        """Each position on the side with the filter's output channels meets the whole filter."""
        batch, _, sizes = self.unpack(narrow)
        return batch * math.prod(sizes) * math.prod(filter)

    def operand_dtypes(self, data: Any, filter: Any) -> tuple[DType, DType]:
        return DType.of(data, self.data_dtype), DType.of(filter, self.filter_dtype)

    def dtypes(self, data: Any, filter: Any, named: Spelling = None) -> tuple[DType, DType]:
        """The dtypes of the accumulator and of the output, which `named` may choose."""
        summed = accumulator(*self.operand_dtypes(data, filter))
        output = DType.parse(named) if named else summed
        require(summed.is_float or self.compute_mode == "DEFAULT", "FLOAT32 needs float data")
        integers_alike = not summed.is_float and output.is_quantized == summed.is_quantized
        possible = output.is_float or integers_alike
        require(possible, f"a sum in {summed.name} cannot give {output.name}")
        return summed, output

    def compute_dtype(self, summed: DType, data: Any) -> str:
        """Integers are summed in float64, which holds them exactly and has fast products."""
        if not summed.is_float or summed.name == "float64":
            return "float64"
        native_halves = isinstance(data, torch.Tensor) and self.compute_mode == "DEFAULT"
        return summed.name if native_halves else "float32"

    def operands(self, data: Any, filter: Any, summed: DType) -> tuple[Any, Any]:
        """Channels-first data, and a (groups, oc, ic, kernel...) filter to correlate it with."""
        library, compute = library_of(data), self.compute_dtype(summed, data)
        data_dtype, filter_dtype = self.operand_dtypes(data, filter)
        data, filter = data_dtype.centred(data, compute), filter_dtype.centred(filter, compute)
        if self.sparse == "DENSE":
            filter = filter[None]
        if self.channels_last:
            data, filter = _move_channels(data, 1), _move_channels(filter, 2)
        if self.mode == "CONVOLUTION":
            filter = library.flip(filter, tuple(range(3, filter.ndim)))
        return data, filter

    def in_format(self, sums: Any, summed: DType) -> Any:
        """Channels-first sums as real numbers in the operator's format."""
        sums = library_of(sums).moveaxis(sums, 1, -1) if self.channels_last else sums
        return scaled(sums, summed.scale)


@dataclass(frozen=True, kw_only=True)
class Volumetric(Operator):
    """The parameters' defaults for three spatial axes."""

    axes: ClassVar[int] = 3

    stride: Sequence[int] = (1, 1, 1)
    pad: Sequence[int] = (0, 0, 0)
    dilate: Sequence[int] = (1, 1, 1)
    format: str = "NCDHW"


def _move_channels(item: Any, axis: int) -> Any:
    if isinstance(item, np.ndarray):
        return np.moveaxis(item, -1, axis)
    # Torch's gradient can be wrong for one channel whose strides look channels-last.
    return item.movedim(-1, axis).clone(memory_format=torch.contiguous_format)


def _times(groups: Dim, each: Dim) -> Dim:
    if isinstance(groups, int) and isinstance(each, int):
        return groups * each
    return each if groups == 1 else None
