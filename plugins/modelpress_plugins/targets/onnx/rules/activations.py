"""Activations. Those newer than the opset are composed as runtimes' fusions expect them."""

import math

from modelpress.api import Node
from modelpress_plugins.targets.onnx.emitter import Emitter, Rule, Tensor
from modelpress_plugins.targets.onnx.rules.dtypes import is_float, narrowed, wide_dtype, widened


def relu(onnx: Emitter, node: Node) -> Tensor:
    x = node["input"]
    if is_float(x):
        return onnx.Relu(x)
    return narrowed(onnx, onnx.Max(widened(onnx, x), onnx.constant(0, wide_dtype(x))), x)


def clamp(onnx: Emitter, node: Node) -> Tensor:
    x, low, high = node["input"], node["min"], node["max"]
    if is_float(x) and low is not None and high is not None:
        return onnx.Clip(x, onnx.constant(min(low, high), x.dtype), onnx.constant(high, x.dtype))
    # Clip takes a missing bound for the largest finite number, which would cut an infinity.
    result = widened(onnx, x)
    for op, bound in ((onnx.Max, low), (onnx.Min, high)):
        if bound is not None:
            result = op(result, onnx.constant(bound, wide_dtype(x)))
    return narrowed(onnx, result, x)


def hardsigmoid(onnx: Emitter, node: Node) -> Tensor:
    return onnx.HardSigmoid(node["input"], alpha=1 / 6, beta=0.5)


def hardswish(onnx: Emitter, node: Node) -> Tensor:
    x = node["input"]
    return onnx.HardSwish(x) if onnx.opset >= 14 else onnx.Mul(x, hardsigmoid(onnx, node))


def gelu(onnx: Emitter, node: Node) -> Tensor:
    x = node["input"]
    if onnx.opset >= 20:
        return onnx.Gelu(x, approximate=node["approximate"])

    def number(value: float) -> Tensor:
        return onnx.constant(value, x.dtype)

    if node["approximate"] == "tanh":
        cubic = onnx.Add(x, onnx.Mul(onnx.Pow(x, number(3)), number(0.044715)))
        step = onnx.Tanh(onnx.Mul(cubic, number(math.sqrt(2 / math.pi))))
    else:
        step = onnx.Erf(onnx.Div(x, number(math.sqrt(2))))
    return onnx.Mul(onnx.Mul(x, onnx.Add(step, number(1))), number(0.5))


def softplus(onnx: Emitter, node: Node) -> Tensor:
    x = node["input"]
    beta, threshold = (onnx.constant(node[name], x.dtype) for name in ("beta", "threshold"))
    scaled = onnx.Mul(x, beta)
    return onnx.Where(onnx.Greater(scaled, threshold), x, onnx.Div(onnx.Softplus(scaled), beta))


def prelu(onnx: Emitter, node: Node) -> Tensor:
    x = node["input"]
    return onnx.PRelu(x, onnx.Reshape(node["weight"], [-1, *[1] * (x.rank - 2)][: x.rank]))


def leaky_relu(onnx: Emitter, node: Node) -> Tensor:
    return onnx.LeakyRelu(node["input"], alpha=float(node["negative_slope"]))


RULES: dict[str, Rule] = {
    "relu": relu,
    "sigmoid": lambda onnx, node: onnx.Sigmoid(node["input"]),
    "tanh": lambda onnx, node: onnx.Tanh(node["input"]),
    "silu": lambda onnx, node: onnx.Mul(node["input"], onnx.Sigmoid(node["input"])),
    "mish": lambda onnx, node: onnx.Mul(node["input"], onnx.Tanh(onnx.Softplus(node["input"]))),
    "hardswish": hardswish,
    "hardsigmoid": hardsigmoid,
    "gelu": gelu,
    "leaky_relu": leaky_relu,
    "elu": lambda onnx, node: onnx.Elu(node["input"], alpha=float(node["alpha"])),
    "softplus": softplus,
    "clamp": clamp,
    "prelu": prelu,
    "softmax": lambda onnx, node: onnx.Softmax(node["input"], axis=node["dim"]),
    "log_softmax": lambda onnx, node: onnx.LogSoftmax(node["input"], axis=node["dim"]),
}
