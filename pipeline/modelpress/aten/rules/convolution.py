"""Convolutions of every rank, plain and transposed."""

from collections.abc import Sequence
from typing import Any

from modelpress.aten.emitting.emitter import Emitter
from modelpress.aten.errors import NoRule
from modelpress.aten.rules.table import rule
from modelpress.ir.graph import Value


def per_axis(setting: Any, rank: int) -> list[Any]:
    """Torch lets one number stand for every spatial axis."""
    items = list(setting) if isinstance(setting, Sequence) else [setting]
    return items * rank if len(items) == 1 else items


@rule("convolution", "_convolution", "_convolution_mode", "conv1d", "conv2d", "conv3d")
@rule("conv_transpose1d", "conv_transpose2d", "conv_transpose3d", transposed=True)
def convolution(
    g: Emitter,
    input: Value,
    weight: Value,
    bias: Value | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    transposed: bool = False,
    output_padding: Any = 0,
) -> Value:
    rank = weight.rank - 2
    value, dilation = g.with_rank(input, weight.rank), per_axis(dilation, rank)
    if padding == "same":
        value, padding = _pad_to_same(g, value, weight, dilation)
    result = g.op(
        "convolution",
        input=value,
        weight=weight,
        bias=bias,
        stride=per_axis(stride, rank),
        padding=per_axis(0 if padding == "valid" else padding, rank),
        dilation=dilation,
        transposed=bool(transposed),
        output_padding=per_axis(output_padding if transposed else 0, rank),
        groups=groups,
    )
    return g.with_rank(result, input.rank)


def _pad_to_same(
    g: Emitter, input: Value, weight: Value, dilation: list[int]
) -> tuple[Value, list[int]]:
    """An odd amount of padding has its extra element at the end."""
    totals = [step * (size - 1) for step, size in zip(dilation, g.sizes(weight)[2:], strict=True)]
    if not all(isinstance(total, int) for total in totals):
        raise NoRule("the kernel's size is known only at run time")
    extra = [amount for total in reversed(totals) for amount in (0, total % 2)]
    if any(extra):
        input = g.op("pad", input=input, pad=extra, mode="constant", value=0.0)
    return input, [total // 2 for total in totals]
