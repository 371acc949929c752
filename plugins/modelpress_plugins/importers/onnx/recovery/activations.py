"""Activations that ONNX has no op for, or has only in newer opsets."""

import math
from typing import Any

from modelpress.api import Builder, Node, Op, Value, rewrite
from modelpress_plugins.importers.onnx.recovery.matching import (
    factors_of,
    is_near,
    made_by,
    operand_of,
    product_in,
)

_ROOT = math.sqrt(2 / math.pi)
_CUBIC = 0.044715


def _shifted_relu6(value: Value) -> Value | None:
    """x, for clamp(x + 3, 0, 6)."""
    clamp = made_by(value, "clamp")
    is_relu6 = clamp is not None and (clamp["min"], clamp["max"]) == (0, 6)
    return operand_of(clamp["input"].producer, "add", 3) if clamp and is_relu6 else None


@rewrite(pattern=Op(("mul", "div")))
def hard_sigmoid(builder: Builder, node: Node) -> Value | None:
    """clamp(x + 3, 0, 6) / 6."""
    clamped = operand_of(node, "div", 6) or operand_of(node, "mul", 1 / 6)
    x = clamped and _shifted_relu6(clamped)
    return x and builder.op("hardsigmoid", input=x)


@rewrite(pattern=Op(("mul", "div")))
def gated_activation(builder: Builder, node: Node) -> Value | None:
    """A number times x times a function of x."""
    factor, values = factors_of(node)
    for x, gate in (values, values[::-1]) if len(values) == 2 else ():
        if (found := _activation(x, gate)) and is_near(factor, found[0], x.dtype):
            return builder.op(found[1], input=x, **found[2])
    return None


def _activation(x: Value, gate: Value) -> tuple[float, str, dict[str, Any]] | None:
    """The number with which x * gate is an activation, its op and its arguments."""
    if (node := made_by(gate, "sigmoid", "hardsigmoid")) and node["input"] is x:
        return 1, "silu" if node.op == "sigmoid" else "hardswish", {}
    if _shifted_relu6(gate) is x:
        return 1 / 6, "hardswish", {}
    if (tanh := made_by(gate, "tanh")) and (inner := made_by(tanh["input"], "softplus")):
        return (1, "mish", {}) if inner["input"] is x and inner["beta"] == 1 else None
    step = operand_of(gate.producer, "add", 1)
    if step is None or (node := made_by(step, "erf", "tanh")) is None:
        return None
    wanted = {1: math.sqrt(0.5)} if node.op == "erf" else {1: _ROOT, 3: _ROOT * _CUBIC}
    found = _polynomial(node["input"], x)
    if found.keys() != wanted.keys() or not all(
        is_near(found[k], wanted[k], x.dtype) for k in found
    ):
        return None
    return 0.5, "gelu", {"approximate": "none" if node.op == "erf" else "tanh"}


def _polynomial(value: Value, x: Value, depth: int = 0) -> dict[int, float]:
    """The coefficients by power of x, or nothing if the value is no short polynomial in x."""
    if value is x:
        return {1: 1.0}
    if value.data is not None and value.data.size == 1 and value.rank <= x.rank:
        return {0: value.data.item()}
    if depth > 4:
        return {}
    if node := made_by(value, "add"):
        first, second = (_polynomial(term, x, depth + 1) for term in node.inputs)
        powers = first.keys() | second.keys() if first and second else ()
        return {power: first.get(power, 0) + second.get(power, 0) for power in powers}
    factor, values = product_in(value)
    if values == [value]:
        return {}
    result = {0: factor}
    for term in values:
        product: dict[int, float] = {}
        for power, coefficient in _polynomial(term, x, depth + 1).items():
            for old, number in result.items():
                product[old + power] = product.get(old + power, 0) + number * coefficient
        result = product
    return result
