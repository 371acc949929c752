"""Activations."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy  # `special` is slow to import, and loads on first use.
import torch
from torch.nn import functional

from modelpress.ir.graph import Value
from modelpress.ir.types import Array, TensorType
from modelpress.ops.dims import dim_at
from modelpress.ops.families.precision import float_type, in_float, same_type
from modelpress.ops.trait import Trait

ACTIVATION = ("activation", "elementwise")


def activation(
    name: str, kernel: Callable[..., Any], formula: Callable[..., Any], *settings: str
) -> Trait:
    arguments = {"input": "tensor"} | dict.fromkeys(settings, "literal")
    return Trait(name, kernel, in_float(formula), float_type, arguments=arguments, tags=ACTIVATION)


def relu(input: Array) -> Array:
    return np.maximum(input, 0)


def sigmoid(x: Array) -> Array:
    return scipy.special.expit(x)


def hardsigmoid(x: Array) -> Array:
    return np.clip(x + 3, 0, 6) / 6


def gelu(x: Array, approximate: str) -> Array:
    if approximate == "tanh":
        return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return x * scipy.special.ndtr(x)


def leaky_relu(x: Array, negative_slope: float) -> Array:
    return np.where(x > 0, x, x * negative_slope)


def elu(x: Array, alpha: float) -> Array:
    return np.where(x > 0, x, alpha * np.expm1(x))


def softplus(x: Array, beta: float, threshold: float) -> Array:
    return np.where(x * beta > threshold, x, np.logaddexp(0, x * beta) / beta)


def infer_clamp(input: Value, min: float | None, max: float | None) -> TensorType:
    return float_type(input) if isinstance(min, float) or isinstance(max, float) else input.type


def clamp_reference(input: Array, min: float | None, max: float | None) -> Array:
    if input.dtype.kind != "f" and (isinstance(min, float) or isinstance(max, float)):
        input = input.astype(np.float32)
    return np.clip(input, min, max)


def clamp_kernel(input: torch.Tensor, min: float | None, max: float | None) -> torch.Tensor:
    return input if min is None and max is None else torch.clamp(input, min, max)


def prelu_reference(input: Array, weight: Array) -> Array:
    slope = weight.reshape((-1,) + (1,) * (input.ndim - 2) if input.ndim > 1 else ())
    return np.where(input > 0, input, slope * input)


def infer_softmax(input: Value, dim: int) -> TensorType:
    if input.rank:
        dim_at(input, dim)
    return input.type


def softmax(x: Array, dim: int) -> Array:
    return scipy.special.softmax(x, dim) if x.size else x


def log_softmax(x: Array, dim: int) -> Array:
    shifted = x - np.max(x, axis=dim, keepdims=True, initial=-np.inf)
    return shifted - np.log(np.sum(np.exp(shifted), axis=dim, keepdims=True))


TRAITS = (
    Trait("relu", torch.relu, relu, same_type, tags=ACTIVATION),
    activation("sigmoid", torch.sigmoid, sigmoid),
    activation("tanh", torch.tanh, np.tanh),
    activation("silu", functional.silu, lambda x: x * sigmoid(x)),
    activation("mish", functional.mish, lambda x: x * np.tanh(np.logaddexp(0, x))),
    activation("hardswish", functional.hardswish, lambda x: x * hardsigmoid(x)),
    activation("hardsigmoid", functional.hardsigmoid, hardsigmoid),
    activation("gelu", functional.gelu, gelu, "approximate"),
    activation("leaky_relu", functional.leaky_relu, leaky_relu, "negative_slope"),
    activation("elu", functional.elu, elu, "alpha"),
    activation("softplus", functional.softplus, softplus, "beta", "threshold"),
    Trait("clamp", clamp_kernel, clamp_reference, infer_clamp, tags=ACTIVATION),
    Trait("prelu", torch.prelu, prelu_reference, same_type, tags=["activation"]),
    Trait("softmax", torch.softmax, in_float(softmax), infer_softmax),
    Trait("log_softmax", torch.log_softmax, in_float(log_softmax), infer_softmax),
)
