"""Quantizers, and the ops that compute on integers.

A QuantizeLinear with its DequantizeLinear becomes `fake_quantize`, and a stored weight's grid is
noted. `keep_scales` makes a quantized graph of those.
"""

from typing import Any

import numpy as np
import onnx_ir as ir
import torch

from modelpress.api import WeightGrid
from modelpress_plugins.importers.onnx.dtypes import (
    DTYPES,
    ELEMENT_TYPES,
    cannot_hold,
    dtype_of,
    integer_bounds,
)
from modelpress_plugins.importers.onnx.emitter import Emitter, Tensor
from modelpress_plugins.importers.onnx.rules.convolution import conv
from modelpress_plugins.importers.onnx.rules.table import rule

FLOAT = torch.float32

_LONGEST_EXACT = 2**24 // 255**2
"""A sum of this many products of bytes is exact in float32."""


def _element_type(x: Tensor) -> ir.DataType:
    return x.stored_as or ELEMENT_TYPES[x.dtype]


def _spread(x: Tensor, setting: Tensor | None, axis: int, block_size: int) -> Tensor:
    """Scales or zero points as floats, in a shape that broadcasts against the tensor."""
    setting = x.g.tensor(0, FLOAT) if setting is None else setting.to(FLOAT)
    if all(size == 1 for size in setting.shape):
        return setting.reshape([])
    if not block_size:
        return setting.along(axis % x.rank, x.rank)
    if setting.data is None and (data := setting.value.data) is not None:
        setting = Tensor(x.g, torch.from_numpy(data))
    return setting.index_select(axis, x.g.arange(x.shape[axis]).floor_divide(block_size))


def _single(scale: Tensor, zero: Tensor) -> tuple[float, int] | None:
    is_single = all(x.data is not None and x.rank == 0 for x in (scale, zero))
    return (scale.item(), int(zero.item())) if is_single and scale.item() > 0 else None


@rule("QuantizeLinear", "com.microsoft::QuantizeLinear")
def quantize(
    g: Emitter,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
) -> Tensor:
    stored = _element_type(zero) if zero else ir.DataType(output_dtype or ir.DataType.UINT8)
    (low, high), wide = integer_bounds(stored), dtype_of(precision) if precision else scale.dtype
    scale, zero = (_spread(x, setting, axis, block_size) for setting in (scale, zero))
    if x.data is None and x.rank > 1 and (data := x.value.data) is not None:
        x = Tensor(g, torch.from_numpy(data))  # A weight, as quantization-aware training leaves it.
    steps = (x.to(wide) / scale.to(wide)).to(FLOAT).round() + zero
    integers = g.op("clamp.default", steps, low, high).to(DTYPES.get(stored, torch.int32))
    integers.stored_as = None if stored in DTYPES else stored
    grid = _single(scale, zero)
    if grid and x.data is None and x.dtype == wide == FLOAT and stored.bitwidth <= 8:
        settings = {"scale": grid[0], "zero_point": grid[1], "quant_min": low, "quant_max": high}
        g.rounded[integers] = g.canonical("fake_quantize", input=x, **settings), *grid
    return integers


@rule("DequantizeLinear", "com.microsoft::DequantizeLinear")
def dequantize(
    g: Emitter,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    node: ir.Node | None = None,
) -> Tensor:
    if scale.stored_as and not output_dtype:
        raise cannot_hold(scale.stored_as)
    dtype = dtype_of(output_dtype) if output_dtype else scale.dtype
    scale, zero = (_spread(x, setting, axis, block_size) for setting in (scale, zero))
    if x in g.rounded and g.rounded[x][1:] == _single(scale, zero):
        return g.rounded[x][0].to(dtype)
    result, stored = ((x.to(FLOAT) - zero) * scale).to(dtype), _element_type(x)
    is_stored = result.data is not None and result.rank > 1 and dtype == FLOAT
    if is_stored and stored.is_integer() and stored.bitwidth <= 8 and min(scale.tolist()) > 0:
        result = Tensor(g, result.stand_in)
        result.value.parameter = getattr(node and node.inputs[0], "name", None)
        steps, zeros = (np.asarray(setting.value.data) for setting in (scale, zero))
        g.weight_grids[result.value] = WeightGrid(steps, zeros, *integer_bounds(stored))
    return result


@rule("QLinearConv")
def quantized_conv(g: Emitter, *inputs: Tensor, **settings: Any) -> Tensor:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, *biases = inputs
    x, w = dequantize(g, x, x_scale, x_zero), dequantize(g, w, w_scale, w_zero, axis=0)
    bias = biases[0].to(FLOAT) * (x_scale * w_scale) if biases else None
    return quantize(g, conv(g, x, w, bias, **settings), scale, zero)


@rule("QLinearMatMul")
def quantized_matmul(g: Emitter, *inputs: Tensor) -> Tensor:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = inputs
    a = dequantize(g, a, a_scale.to(FLOAT), a_zero, axis=-2)
    b = dequantize(g, b, b_scale.to(FLOAT), b_zero, axis=-1)
    return quantize(g, a.matmul(b), scale.to(FLOAT), zero)


@rule("MatMulInteger")
def integer_matmul(g: Emitter, a: Tensor, b: Tensor, a_zero: Any = None, b_zero: Any = None) -> Any:
    if a_zero is not None and a_zero.rank == 1:
        a_zero = a_zero.unsqueeze(1)
    pairs = (a, a_zero), (b, b_zero)
    a, b = (x.to(torch.int32) - (0 if zero is None else zero.to(torch.int32)) for x, zero in pairs)
    return a.matmul(b)


@rule("ConvInteger")
def integer_conv(
    g: Emitter, x: Tensor, w: Tensor, x_zero: Any = None, w_zero: Any = None, **settings: Any
) -> Tensor:
    terms = g.tensor(w.shape[1:]).prod(0).item()
    dtype = FLOAT if isinstance(terms, int) and terms <= _LONGEST_EXACT else torch.float64
    x, w = (
        t.to(dtype) - _spread(t, zero, 0, 0).to(dtype) for t, zero in ((x, x_zero), (w, w_zero))
    )
    return conv(g, x, w, **settings).round().to(torch.int32)
