"""ConvolutionBackwardData and Convolution3DBackwardData: transposed convolutions.

They take the forward filter first, and then data with that filter's output channels.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn import functional

from modelpress.ir.graph import Value
from modelpress.ir.types import TensorType
from modelpress.ops.dims import Size, dim_of, ints, require, transposed_size, unify, window_count
from modelpress.ops.megengine.dtypes import Spelling
from modelpress.ops.megengine.parameters import Operator, Volumetric
from modelpress.ops.windows import Ints, correlate_backward


@dataclass(frozen=True, kw_only=True)
class ConvolutionBackwardData(Operator):
    """With a stride, several shapes convolve to the data's: `shape` picks one, else the least."""

    dtype: Spelling = None

    def output_shape(
        self, filter: Any, data: Any, shape: Sequence[Any] | None = None
    ) -> tuple[Any, ...]:
        batch, channels, counts = self.unpack(data.shape)
        meta = self.filter_meta(filter.shape)
        unify([channels, meta.outs])
        if shape is None:
            sizes = [transposed_size(*axis) for axis in self.geometry(counts, meta.kernel)]
            return self.pack(batch, meta.ins, sizes)
        named_batch, named_channels, named_sizes = self.unpack(shape)
        for count, axis in zip(counts, self.geometry(named_sizes, meta.kernel), strict=True):
            forward = window_count(*axis)
            known = isinstance(forward, int) and isinstance(count, int)
            require(not known or forward == count, f"{shape} does not convolve to {data.shape}")
        batch, channels = unify([batch, named_batch]), unify([meta.ins, named_channels])
        return self.pack(batch, channels, named_sizes)

    def infer(self, filter: Value, data: Value, shape: Sequence[Size] | None = None) -> TensorType:
        _, output = self.dtypes(data, filter, self.dtype)
        dims = None if shape is None else [dim_of(size) for size in shape]
        return TensorType(output.storage, self.output_shape(filter, data, dims))

    def run(self, filter: Any, data: Any, shape: Sequence[int] | None = None) -> Any:
        summed, output = self.dtypes(data, filter, self.dtype)
        _, _, sizes = self.unpack(self.output_shape(filter, data, shape and ints(shape)))
        data, filter = self.operands(data, filter, summed)
        if isinstance(data, torch.Tensor):
            sums = self._in_torch(data, filter, sizes)
        else:
            sums = correlate_backward(data, filter, sizes, self.stride, self.pad, self.dilate)
        return output.store(self.in_format(sums, summed))

    def _in_torch(self, data: torch.Tensor, filter: torch.Tensor, sizes: Ints) -> Any:
        spread = getattr(functional, f"conv_transpose{self.axes}d")
        groups, weight = len(filter), filter.flatten(0, 1)
        # Cropping afterwards also covers a padding that leaves no least shape.
        whole = spread(data, weight, None, self.stride, 0, 0, groups, self.dilate)
        axes = reversed(list(zip(self.pad, sizes, whole.shape[2:], strict=True)))
        return functional.pad(whole, [n for p, size, full in axes for n in (-p, p + size - full)])

    def macs(self, output: Ints, filter: Ints, data: Ints, **_: Any) -> int:
        return self.products(data, filter)


@dataclass(frozen=True, kw_only=True)
class Convolution3DBackwardData(Volumetric, ConvolutionBackwardData):
    """The same over three spatial axes. MegEngine's has no `shape` or `dtype`; this one does."""
