"""Activations. Those that XNNPACK lacks are composed of operators that it has."""

from typing import Any

from modelpress.api import Grid
from modelpress_plugins.targets.litert.movement import on_axis, on_rows, reduced, with_last
from modelpress_plugins.targets.litert.network import Network
from modelpress_plugins.targets.litert.rules.rounding import between_quantizers, rounded
from modelpress_plugins.targets.litert.tensors import Tensor, before_reshapes, where

_CLIPS = {(0, None): "RELU", (0, 6): "RELU6", (-1, 1): "RELU_N1_TO_1"}
_SOFTPLUS_IS_LINEAR = 17
"""From here on, softplus(x) is x in float32."""


def _clamp(net: Network, input: Tensor, min: float | None, max: float | None) -> Tensor:
    x = input.to("float32") if net.node.output.dtype.startswith("float") else input
    if x.dtype == "float32" and (code := _CLIPS.get((min, max))):  # type: ignore[arg-type]
        return before_reshapes(x, lambda operand: net.op(code, [operand], operand.shape))
    return x.clip(min, max)


def _hardsigmoid(net: Network, input: Tensor) -> Tensor:
    sixfold = _clamp(net, input + 3, 0, 6)
    if between_quantizers(net.node):
        sixfold = rounded(sixfold, Grid.affine(0, 6))
    return sixfold * (1 / 6)


def _softplus(net: Network, input: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    x = input if beta == 1 else input * beta
    small = (-abs(x)).through("EXP")
    # What 1 + small loses in rounding is added back, so that the far negative side is not zero.
    near_one = small + 1
    smooth = x.clip(0, None) + (near_one.through("LOG") + (small - (near_one - 1)) / near_one)
    smooth = smooth if beta == 1 else smooth / beta
    return smooth if threshold >= _SOFTPLUS_IS_LINEAR else where(x > threshold, input, smooth)


def _elu(net: Network, input: Tensor, alpha: float) -> Tensor:
    if alpha == 1:
        return input.through("ELU")
    return input.clip(0, None) + input.clip(None, 0).through("ELU") * alpha


def _leaky_relu(net: Network, input: Tensor, negative_slope: float) -> Tensor:
    if negative_slope == 0:
        return _clamp(net, input, 0, None)
    return input.through("LEAKY_RELU", alpha=negative_slope)


def _prelu(net: Network, input: Tensor, weight: Tensor) -> Tensor:
    slopes = on_axis(weight, 1, input.rank) if input.rank > 1 else weight.reshape()
    if input.rank == 4 and input.order[-1] == 1 and weight.shape == input.shape[1:2]:
        return input.holding(net.op("PRELU", [input.operand, weight], input.operand.shape))
    return input.clip(0, None) + input.clip(None, 0) * slopes


def softmax(net: Network, input: Tensor, dim: int) -> Tensor:
    if not input.rank:
        return input * 0 + 1
    return on_rows(with_last(input, dim), lambda x: net.op("SOFTMAX", [x], x.shape, beta=1.0))


def _log_softmax(net: Network, input: Tensor, dim: int) -> Tensor:
    dims = [dim][: input.rank]
    shifted = input - reduced("REDUCE_MAX", input, dims)
    return shifted - reduced("SUM", shifted.through("EXP"), dims).through("LOG")


def _builtin(code: str) -> Any:
    return lambda net, input: input.to("float32").through(code)


RULES: dict[str, Any] = {
    "relu": lambda net, input: _clamp(net, input, 0, None),
    "clamp": _clamp,
    "sigmoid": _builtin("LOGISTIC"),
    "tanh": _builtin("TANH"),
    "hardswish": _builtin("HARD_SWISH"),
    "hardsigmoid": _hardsigmoid,
    "silu": lambda net, input: input * input.through("LOGISTIC"),
    "mish": lambda net, input: input * _softplus(net, input).through("TANH"),
    "gelu": lambda net, input, approximate: input.through(
        "GELU", approximate=approximate == "tanh"
    ),
    "leaky_relu": _leaky_relu,
    "elu": _elu,
    "softplus": _softplus,
    "prelu": _prelu,
    "softmax": softmax,
    "log_softmax": _log_softmax,
}
