"""Convolution as ATen has it."""

import math
from typing import Any

import numpy as np
import torch
from scipy import special

from modelpress.ir.graph import Value
from modelpress.ir.types import Array, TensorType
from modelpress.ops.dims import require, shared_dtype, transposed_size, unify, window_count
from modelpress.ops.families.windows import Ints, correlate, correlate_backward
from modelpress.ops.trait import Trait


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
    input,
    weight,
    bias,
    stride,
    padding,
    dilation,
    transposed,
    output_padding,
    groups,
    z=None,
    nonlinear_mode="IDENTITY",
):
    filter = weight.reshape(groups, -1, *weight.shape[1:])
    axes = list(zip(input.shape[2:], weight.shape[2:], stride, padding, dilation, strict=True))
    if transposed:
        sizes = [transposed_size(*a, extra) for a, extra in zip(axes, output_padding, strict=True)]
        y = correlate_backward(input, filter, sizes, stride, padding, dilation)
    else:
        y = correlate(input, filter, [window_count(*a) for a in axes], stride, padding, dilation)
    if bias is not None:
        y = y + bias.reshape(-1, *[1] * len(stride))
    if z is not None:
        y = y + z
    return {
        "IDENTITY": lambda x: x,
        "RELU": lambda x: np.maximum(x, 0),
        "SIGMOID": special.expit,
        "H_SWISH": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    }[nonlinear_mode](y)


def convolution_macs(output: Ints, input: Ints, weight: Ints, transposed: bool, **_: Any) -> int:
    return math.prod(input if transposed else output) * math.prod(weight[1:])


TRAITS = (
    Trait(
        "convolution", torch.convolution, convolution_reference, infer_convolution, convolution_macs
    ),
)
