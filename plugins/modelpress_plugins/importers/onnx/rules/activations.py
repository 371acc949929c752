"""Activations, and dropout, which does nothing at inference."""

import math
from collections.abc import Callable
from typing import Any

import torch

from modelpress_plugins.importers.onnx.emitter import Emitter, Tensor, is_known
from modelpress_plugins.importers.onnx.errors import draws_random_numbers
from modelpress_plugins.importers.onnx.rules.elementwise import same_in_aten
from modelpress_plugins.importers.onnx.rules.table import rule

for _name in ("Relu", "Sigmoid", "Tanh", "HardSwish", "Mish", "Softplus"):
    rule(_name, op=_name.lower())(same_in_aten)

rule("LeakyRelu")(lambda g, x, alpha=0.01: x.leaky_relu(alpha))
rule("Elu")(lambda g, x, alpha=1.0: x.elu(alpha))
rule("Celu")(lambda g, x, alpha=1.0: x.celu(alpha))
rule("Selu")(lambda g, x, alpha=1.6732632423543772, gamma=1.0507009873554805: x.elu(alpha, gamma))
rule("Gelu", "com.microsoft::Gelu")(
    lambda g, x, approximate="none": x.gelu(approximate=approximate)
)


@rule("HardSigmoid")
def hard_sigmoid(g: Emitter, x: Tensor, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    is_torchs = math.isclose(alpha, 1 / 6, rel_tol=1e-6) and beta == 0.5
    return x.hardsigmoid() if is_torchs else g.op("clamp.default", x * alpha + beta, 0, 1)


@rule("Clip")
def clip(g: Emitter, x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    given = [b.item() if isinstance(b, Tensor) and b.data is not None else b for b in (min, max)]
    if any(isinstance(bound, Tensor) for bound in given):
        x = x if min is None else x.maximum(min)
        return x if max is None else x.minimum(max)
    low, high = (
        None if b == end else b for b, end in zip(given, (-math.inf, math.inf), strict=True)
    )
    return x if low is None and high is None else g.op("clamp.default", x, low, high)


@rule("PRelu")
def prelu(g: Emitter, x: Tensor, slope: Tensor) -> Tensor:
    sizes = [1] * (x.rank - slope.rank) + slope.shape
    if x.is_float and x.rank > 1 and all(size == 1 for size in [sizes[0], *sizes[2:]]):
        return x.prelu(slope.reshape([-1]))
    return x.lt(0).where(x * slope, x)


def _hardmax(x: Tensor, axis: int) -> Tensor:
    places = x.g.arange(x.shape[axis]).along(axis, x.rank)
    return x.argmax(axis, True).eq(places).to(x.dtype)


def _log_softmax(x: Tensor, axis: int) -> Tensor:
    """In float16, torch would round the logarithm of a likely class to zero."""
    return x.g.op("log_softmax.int", x.widened(), axis).to(x.dtype)


@rule("Softmax", function=lambda x, axis: x.g.op("softmax.int", x, axis))
@rule("LogSoftmax", function=_log_softmax)
@rule("Hardmax", function=_hardmax)
def softmax(
    g: Emitter, x: Tensor, axis: int | None = None, *, function: Callable[..., Tensor], opset: int
) -> Tensor:
    """Before opset 13, all the axes from `axis` on count as one."""
    axis = (axis if axis is not None else -1 if opset >= 13 else 1) % x.rank
    if opset >= 13 or all(size == 1 for size in x.shape[axis + 1 :]):
        return function(x, axis)
    return function(x.flatten(axis, -1), axis).reshape(x.shape)


@rule("Dropout")
def dropout(g: Emitter, x: Tensor, ratio: Any = None, training: Any = None) -> list[Tensor]:
    def is_zero(setting: Tensor | None) -> bool:
        return setting is not None and is_known(number := setting.item()) and not number

    if training is not None and not is_zero(training) and not is_zero(ratio):
        raise draws_random_numbers()
    return [x, g.full(x.shape, True, torch.bool)]
