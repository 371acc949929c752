"""Activations, and dropout, which does nothing in eval mode."""

from typing import Any

from modelpress.aten.emitting.emitter import Emitter, axis
from modelpress.aten.errors import NoRule, random_op
from modelpress.aten.rules.arithmetic import clamp
from modelpress.aten.rules.table import rule
from modelpress.ir.graph import Value

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805


@rule("relu", "sigmoid", "tanh", "silu", "mish", "hardswish", "hardsigmoid")
def activation(g: Emitter, input: Value, op: str) -> Value:
    return g.op(op, input=input if op == "relu" else g.real(input))


rule("relu6")(lambda g, input: clamp(g, input, 0, 6))
rule("hardtanh")(lambda g, input, min_val, max_val: clamp(g, input, min_val, max_val))


@rule("leaky_relu")
def leaky_relu(g: Emitter, input: Value, negative_slope: float) -> Value:
    return g.op("leaky_relu", input=input, negative_slope=negative_slope * 1.0)


@rule("rrelu")
def rrelu(g: Emitter, input: Value, lower: float, upper: float, training: bool) -> Value:
    if training:
        raise random_op("RReLU in training mode")
    return leaky_relu(g, input, (lower + upper) / 2)


@rule("elu")
@rule("selu", alpha=SELU_ALPHA, scale=SELU_SCALE)
def elu(g: Emitter, input: Value, alpha: float, scale: float) -> Value:
    """scale * x above zero, and scale * alpha * (exp(x) - 1) below."""
    result = g.op("elu", input=input, alpha=alpha * 1.0)
    return result if scale == 1 else g.mul(result, scale)


@rule("celu")
def celu(g: Emitter, input: Value, alpha: float) -> Value:
    """alpha * elu(x / alpha)."""
    if alpha < 0:
        raise NoRule("a negative alpha would swap its two sides")
    return elu(g, input if alpha == 1 else g.mul(input, 1 / alpha), 1, alpha)


@rule("softplus")
def softplus(g: Emitter, input: Value, beta: float = 1, threshold: float = 20) -> Value:
    return g.op("softplus", input=input, beta=beta * 1.0, threshold=threshold * 1.0)


@rule("log_sigmoid")
def log_sigmoid(g: Emitter, input: Value) -> Value:
    return g.op("neg", input=softplus(g, g.op("neg", input=input)))


@rule("threshold")
def threshold(g: Emitter, input: Value, threshold: float, value: float) -> Value:
    return g.where(g.binary("le", input, threshold), g.tensor(value, input.dtype), input)


@rule("prelu")
def prelu(g: Emitter, input: Value, weight: Value) -> Value:
    return g.op("prelu", input=input, weight=g.with_rank(weight, 1))


@rule("glu")
def glu(g: Emitter, input: Value, dim: int) -> Value:
    half = g.size(input, dim) // 2
    value, gate = g.ops("split", input=input, sizes=[half, half], dim=axis(dim, input.rank))
    return g.mul(value, g.op("sigmoid", input=gate))


@rule("softmax", "_softmax", "special_softmax", op="softmax")
@rule("log_softmax", "_log_softmax", "special_log_softmax", op="log_softmax")
def softmax(
    g: Emitter, input: Value, dim: int, op: str, dtype: Any = None, half_to_float: bool = False
) -> Value:
    value = g.with_rank(g.cast(input, "float32" if half_to_float else dtype), input.rank or 1)
    return g.with_rank(g.op(op, input=value, dim=axis(dim, input.rank)), input.rank)


@rule("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
def dropout(g: Emitter, input: Value, p: float, train: bool) -> Value:
    if train and p:
        raise random_op("dropout in training mode")
    return input
