"""Convolution as ATen has it, and as MegEngine does."""

import math
from typing import Any

import numpy as np
import torch

from modelpress.ir.graph import Value
from modelpress.ir.types import Array, TensorType
from modelpress.ops.dims import require, shared_dtype, transposed_size, unify, window_count
from modelpress.ops.megengine.backward import Convolution3DBackwardData, ConvolutionBackwardData
from modelpress.ops.megengine.forward import ConvBias, Convolution, Convolution3D
from modelpress.ops.trait import Trait
from modelpress.ops.windows import Ints

_ONE_ROW = {"stride": 1, "padding": 0, "dilation": 1, "output_padding": 0}


def infer_convolution(
    input: Value,
    weight: Value,
    bias: Value | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
) -> TensorType:
    require(
        input.rank == weight.rank == len(stride) + 2,
        f"{input.type} and the weight {weight.type} must have {len(stride)} spatial axes",
    )
    whole, per_group = weight.shape[:2]
    grouped = per_group * groups if isinstance(per_group, int) else None
    ins, outs = (whole, grouped) if transposed else (grouped, whole)
    unify([input.shape[1], ins])
    axes = list(zip(input.shape[2:], weight.shape[2:], stride, padding, dilation, strict=True))
    if transposed:
        sizes = [transposed_size(*a, extra) for a, extra in zip(axes, output_padding, strict=True)]
    else:
        sizes = [window_count(*axis) for axis in axes]
    return TensorType(shared_dtype(input, weight, bias), (input.shape[0], outs, *sizes))


def convolution_reference(
    input: Array, weight: Array, bias: Array | None, z: Array | None = None, **args: Any
) -> Array:
    """Run on MegEngine's operators. The executor passes `z` and the mode for a fused chain."""
    if input.ndim > 3:
        return _convolve(input, weight, bias, z, **args)
    # They have no form for one spatial axis, so that becomes an image of one row.
    args |= {name: (setting, *args[name]) for name, setting in _ONE_ROW.items()}
    z = None if z is None else z[:, :, None]
    return _convolve(input[:, :, None], weight[:, :, None], bias, z, **args)[:, :, 0]


def _convolve(
    input: Array,
    weight: Array,
    bias: Array | None,
    z: Array | None,
    groups: int,
    nonlinear_mode: str = "IDENTITY",
    **args: Any,
) -> Array:
    parameters = {"stride": args["stride"], "pad": args["padding"], "dilate": args["dilation"]}
    if groups > 1:
        parameters["sparse"] = "GROUP"
    filter = weight.reshape(groups, -1, *weight.shape[1:]) if groups > 1 else weight
    bias = None if bias is None else bias.reshape(1, -1, *[1] * (input.ndim - 2))
    if args["transposed"]:
        result = _transposed(input, filter, args["output_padding"], parameters)
    elif input.ndim == 5:
        result = Convolution3D(**parameters).run(input, filter)
    elif bias is None and z is None and nonlinear_mode == "IDENTITY":
        result = Convolution(**parameters).run(input, filter)
    else:
        return ConvBias(**parameters, nonlinear_mode=nonlinear_mode).run(input, filter, bias, z)
    return result if bias is None else result + bias


def _transposed(
    input: Array, filter: Array, output_padding: Ints, parameters: dict[str, Any]
) -> Array:
    kind = Convolution3DBackwardData if input.ndim == 5 else ConvolutionBackwardData
    operator = kind(**parameters)
    meta = operator.filter_meta(filter.shape)
    axes = zip(operator.geometry(input.shape[2:], meta.kernel), output_padding, strict=True)
    shape = operator.pack(len(input), meta.ins, [transposed_size(*a, extra) for a, extra in axes])
    # With dilation, ATen allows more output padding than a stride: room for positions of zeros.
    zeros = [(0, pad // step) for pad, step in zip(output_padding, operator.stride, strict=True)]
    return operator.run(filter, np.pad(input, [(0, 0), (0, 0), *zeros]), shape)


def convolution_macs(output: Ints, input: Ints, weight: Ints, transposed: bool, **_: Any) -> int:
    return math.prod(input if transposed else output) * math.prod(weight[1:])


TRAITS = (
    Trait(
        "convolution",
        torch.convolution,
        convolution_reference,
        infer_convolution,
        convolution_macs,
        tags=["product", "weighted"],
    ),
    Convolution.trait(),
    ConvBias.trait(),
    ConvolutionBackwardData.trait(),
    Convolution3D.trait(),
    Convolution3DBackwardData.trait(),
)
