"""Convolution, ConvBias and Convolution3D."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
import torch
from torch.nn import functional

from modelpress.ir.graph import Value
from modelpress.ir.types import TensorType
from modelpress.ops.dims import may_equal, require, unify, window_count
from modelpress.ops.megengine.dtypes import DType, Spelling
from modelpress.ops.megengine.parameters import Operator, Volumetric
from modelpress.ops.windows import correlate

NONLINEAR_MODES: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {  # NumPy, torch
    "IDENTITY": (lambda x: x, lambda x: x),
    "RELU": (lambda x: np.maximum(x, 0), torch.relu),
    "SIGMOID": (lambda x: scipy.special.expit(x), torch.sigmoid),
    "H_SWISH": (lambda x: x * np.clip(x + 3, 0, 6) / 6, functional.hardswish),
}


class Forward(Operator):
    """The sums of products, as real numbers in the operator's format."""

    def output_shape(self, data: Any, filter: Any) -> tuple[Any, ...]:
        batch, channels, sizes = self.unpack(data.shape)
        meta = self.filter_meta(filter.shape)
        unify([channels, meta.ins])
        counts = [window_count(*axis) for axis in self.geometry(sizes, meta.kernel)]
        return self.pack(batch, meta.outs, counts)

    def sums(self, data: Any, filter: Any, summed: DType) -> Any:
        _, _, sizes = self.unpack(self.output_shape(data, filter))
        data, filter = self.operands(data, filter, summed)
        steps = self.stride, self.pad, self.dilate
        if isinstance(data, torch.Tensor):
            convolve = getattr(functional, f"conv{self.axes}d")
            sums = convolve(data, filter.flatten(0, 1), None, *steps, len(filter))
        else:
            sums = correlate(data, filter, sizes, *steps)
        return self.in_format(sums, summed)

    def macs(self, output: Sequence[int], filter: Sequence[int], **_: Any) -> int:
        return self.products(output, filter)


class Convolution(Forward):
    """Unlike MegEngine's eager path, this keeps `mode`: CONVOLUTION does flip the kernel."""

    def infer(self, data: Value, filter: Value) -> TensorType:
        summed, _ = self.dtypes(data, filter)
        return TensorType(summed.storage, self.output_shape(data, filter))

    def run(self, data: Any, filter: Any) -> Any:
        summed, _ = self.dtypes(data, filter)
        return summed.store(self.sums(data, filter, summed))


@dataclass(frozen=True, kw_only=True)
class Convolution3D(Volumetric, Convolution):
    """The same over three spatial axes."""


@dataclass(frozen=True, kw_only=True)
class ConvBias(Forward):
    """nonlinear(convolution(data, filter) + bias + z), requantized to `dtype`."""

    nonlinear_mode: str = "IDENTITY"
    bias_dtype: Spelling = None
    z_dtype: Spelling = None
    dtype: Spelling = None

    def infer(
        self, data: Value, filter: Value, bias: Value | None = None, z: Value | None = None
    ) -> TensorType:
        _, output, _ = self.check(data, filter, bias, z)
        return TensorType(output.storage, self.output_shape(data, filter))

    def run(self, data: Any, filter: Any, bias: Any = None, z: Any = None) -> Any:
        summed, output, addends = self.check(data, filter, bias, z)
        result = self.sums(data, filter, summed)
        for addend, dtype in addends:
            result = result + dtype.real(addend, self.compute_dtype(summed, data))
        in_numpy, in_torch = NONLINEAR_MODES[self.nonlinear_mode]
        return output.store((in_torch if isinstance(data, torch.Tensor) else in_numpy)(result))

    def check(
        self, data: Any, filter: Any, bias: Any, z: Any
    ) -> tuple[DType, DType, list[tuple[Any, DType]]]:
        """The dtypes of the accumulator and the output, and each addend with its own."""
        summed, output = self.dtypes(data, filter, self.dtype)
        mode = self.nonlinear_mode
        require(mode in NONLINEAR_MODES, f"nonlinear_mode is none of {', '.join(NONLINEAR_MODES)}")
        require(summed.is_float or mode != "SIGMOID", "SIGMOID needs float data")
        shape, addends = self.output_shape(data, filter), []
        if bias is not None:
            dtype = DType.of(bias, self.bias_dtype)
            _check_bias_dtype(dtype, summed)
            per_channel = self.pack(1, self.unpack(shape)[1], [1] * self.axes)
            fits = may_equal(bias.shape, per_channel) or may_equal(bias.shape, shape)
            require(fits, f"the bias must have the shape {per_channel} or {shape}")
            addends.append((bias, dtype))
        if z is not None:
            dtype = DType.of(z, self.z_dtype)
            require(dtype.name == output.name, f"z is {dtype.name}, the output {output.name}")
            require(may_equal(z.shape, shape), f"z must have the output's shape {shape}")
            addends.append((z, dtype))
        return summed, output, addends


def _check_bias_dtype(bias: DType, summed: DType) -> None:
    if summed.is_quantized and bias.name == "float32":
        return
    require(bias.name == summed.name, f"a {bias.name} bias cannot join a sum in {summed.name}")
    require(
        math.isclose(bias.scale, summed.scale, rel_tol=0, abs_tol=1e-6),
        f"the bias's scale {bias.scale} must be the data's times the filter's, {summed.scale}",
    )
