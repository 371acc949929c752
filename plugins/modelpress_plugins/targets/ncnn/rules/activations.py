"""Activations."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

from modelpress_plugins.targets.ncnn import layouts
from modelpress_plugins.targets.ncnn.elementwise import clip, is_positive, unary, where
from modelpress_plugins.targets.ncnn.linear_algebra import reduce, softmax
from modelpress_plugins.targets.ncnn.network import Network, Tensor
from modelpress_plugins.targets.ncnn.sizes import larger, smaller

_HARD = {0: 1 / 6, 1: 0.5}


def _layer(type: str, params: dict[int, Any] | None = None) -> Callable[..., Tensor]:
    return lambda net, input: input.through(type, params)


def _leaky_relu(net: Network, input: Tensor, negative_slope: float) -> Tensor:
    return input.through("ReLU", {0: float(negative_slope)})


def _clamp(net: Network, input: Tensor, min: float | None, max: float | None) -> Tensor:
    result = clip(input, -math.inf if min is None else min, math.inf if max is None else max)
    if input.size is None or not all(float(bound or 0).is_integer() for bound in (min, max)):
        return result
    size = input.size if min is None else larger(input.size, int(min))
    return dataclasses.replace(result, size=size if max is None else smaller(size, int(max)))


def _softplus(net: Network, input: Tensor, beta: float, threshold: float) -> Tensor:
    """ncnn's own overflows. This is max(z, 0) + log(1 + exp(-|z|))."""
    z = input * beta
    smooth = (clip(z, 0) + unary("log", unary("exp", 0 - unary("abs", z)) + 1)) * (1 / beta)
    # Beyond 17, float32 cannot tell the function from z.
    return smooth if threshold > 17 else where(is_positive(z - threshold), input, smooth)


def _prelu(net: Network, input: Tensor, weight: Tensor) -> Tensor:
    if weight.number is not None:
        return _leaky_relu(net, input, weight.number)
    layout, axis = layouts.isolate_axis(input.shape, input.layout, min(1, input.rank - 1))
    if weight.data is not None and axis == 0 and len(layout) < 4:
        return input.through("PReLU", {0: weight.data.size}, [weight.data], layout)
    return clip(input, 0) + clip(input, high=0) * weight.reshape(-1, *[1] * (input.rank - 2))


def _log_softmax(net: Network, input: Tensor, dim: int) -> Tensor:
    shifted = input - reduce("amax", input, [dim])
    return shifted - unary("log", reduce("sum", unary("exp", shifted), [dim]))


RULES: dict[str, Any] = {
    "relu": _layer("ReLU"),
    "sigmoid": _layer("Sigmoid"),
    "tanh": _layer("TanH"),
    "silu": _layer("Swish"),
    "mish": _layer("Mish"),
    "erf": _layer("Erf"),
    "hardswish": _layer("HardSwish", _HARD),
    "hardsigmoid": _layer("HardSigmoid", _HARD),
    "gelu": lambda net, input, approximate: input.through("GELU", {0: int(approximate == "tanh")}),
    "leaky_relu": _leaky_relu,
    "elu": lambda net, input, alpha: input.through("ELU", {0: float(alpha)}),
    "clamp": _clamp,
    "softplus": _softplus,
    "prelu": _prelu,
    "softmax": lambda net, input, dim: softmax(input, dim),
    "log_softmax": _log_softmax,
}
