"""Activations, and dropout, which does nothing in eval mode."""

from typing import Any

from modelpress.aten.emitting.emitter import Emitter, axis
from modelpress.aten.errors import NoRule, random_op
from modelpress.aten.rules.arithmetic import clamp
from modelpress.aten.rules.table import rule
from modelpress.ir.graph import Value

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def _plain(op: str) -> Any:
    return lambda g, input: g.op(op, input=input if op == "relu" else g.real(input))


for _op in ("relu", "sigmoid", "tanh", "silu", "mish", "hardswish", "hardsigmoid"):
    rule(_op)(_plain(_op))

rule("relu6")(lambda g, input: clamp(g, input, 0, 6))
rule("hardtanh")(lambda g, input, min_val, max_val: clamp(g, input, min_val, max_val))
rule("gelu")(lambda g, input, approximate: g.op("gelu", input=input, approximate=approximate))


@rule("leaky_relu")
def leaky_relu(g: Emitter, input: Value, negative_slope: float) -> Value:
    return g.op("leaky_relu", input=input, negative_slope=negative_slope * 1.0)


@rule("rrelu")
def rrelu(g: Emitter, input: Value, lower: float, upper: float, training: bool) -> Value:
    if training:
        raise random_op("RReLU in training mode")
    return leaky_relu(g, input, (lower + upper) / 2)


@rule("elu")
def elu(
    g: Emitter,
    input: Value,
    alpha: float,
    scale: float,
    input_scale: float,
    positive_scale: float | None = None,
) -> Value:
    """scale * x above zero, and scale * alpha * (exp(input_scale * x) - 1) below."""
    if input_scale != 1 and not (positive_scale and input_scale > 0):
        raise NoRule("its two sides are scaled differently")
    inner = input if input_scale == 1 else g.mul(input, input_scale)
    result = g.op("elu", input=inner, alpha=alpha * 1.0)
    return result if scale == 1 else g.mul(result, scale)


rule("selu")(lambda g, input: elu(g, input, SELU_ALPHA, SELU_SCALE, 1))
rule("celu")(lambda g, input, alpha: elu(g, input, 1, alpha, 1 / alpha, positive_scale=1))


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


def _softmax(op: str) -> Any:
    def lower(
        g: Emitter, input: Value, dim: int, dtype: str | None = None, half_to_float: bool = False
    ) -> Value:
        value = g.with_rank(g.cast(input, "float32" if half_to_float else dtype), input.rank or 1)
        return g.with_rank(g.op(op, input=value, dim=axis(dim, input.rank)), input.rank)

    return lower


rule("softmax", "_softmax", "special_softmax")(_softmax("softmax"))
rule("log_softmax", "_log_softmax", "special_log_softmax")(_softmax("log_softmax"))


@rule("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
def dropout(g: Emitter, input: Value, p: float, train: bool) -> Value:
    if train and p:
        raise random_op("dropout in training mode")
    return input
