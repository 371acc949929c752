"""Elementwise arithmetic, comparisons and logic, on tensors and on numbers."""

import math
from typing import Any

from modelpress.aten.emitting.emitter import Emitter, Operand, is_float, promoted
from modelpress.aten.emitting.scalars import OPERATORS, compute, dtype_of
from modelpress.aten.errors import NoRule
from modelpress.aten.rules.table import rule
from modelpress.ir.graph import Value

_ALIASES = {
    "mul": ("multiply",),
    "floor_divide": ("floordiv",),
    "eq": (),
    "ne": ("not_equal",),
    "lt": ("less",),
    "le": ("less_equal",),
    "gt": ("greater",),
    "ge": ("greater_equal",),
    "remainder": (),
    "fmod": (),
    "maximum": ("max.other", "max.int", "max.float", "max.int_float", "max.float_int"),
    "minimum": ("min.other", "min.int", "min.float", "min.int_float", "min.float_int"),
}
_BOOLEAN_FORMS = {"add": "logical_or", "maximum": "logical_or"} | dict.fromkeys(
    ("mul", "minimum"), "logical_and"
)


def _are_numbers(*operands: Operand) -> bool:
    return not any(isinstance(operand, Value) for operand in operands)


def binary(g: Emitter, op: str, input: Any, other: Any) -> Any:
    if _are_numbers(input, other) and op in OPERATORS:
        return compute(op, input, other)
    if op == "div":
        return g.div(input, other)
    if promoted(input, other) == "bool":
        op = _BOOLEAN_FORMS.get(op, op)
    return g.binary(op, input, other)


def _either(first: Any, second: Any) -> Any:
    """The overloads for numbers name their operands a and b."""
    return second if first is None else first


def _binary_rule(op: str) -> Any:
    def lower(
        g: Emitter, input: Any = None, other: Any = None, a: Any = None, b: Any = None
    ) -> Any:
        return binary(g, op, _either(input, a), _either(other, b))

    return lower


for _op, _aliases in _ALIASES.items():
    rule(_op, *_aliases, takes_numbers=True)(_binary_rule(_op))


def _scaled_rule(op: str, reverse: bool = False) -> Any:
    def lower(
        g: Emitter,
        input: Any = None,
        other: Any = None,
        alpha: Any = 1,
        a: Any = None,
        b: Any = None,
    ) -> Any:
        first, second = (_either(input, a), _either(other, b))[:: -1 if reverse else 1]
        if alpha != 1:
            if isinstance(first, Value) and isinstance(second, Value):
                second = g.cast(second, promoted(first, second))
            second = binary(g, "mul", second, alpha)
        return binary(g, op, first, second)

    return lower


rule("add", takes_numbers=True)(_scaled_rule("add"))
rule("sub", "subtract", takes_numbers=True)(_scaled_rule("sub"))
rule("rsub", takes_numbers=True)(_scaled_rule("sub", reverse=True))


@rule("div", "divide", "true_divide", takes_numbers=True)
def div(
    g: Emitter,
    input: Any = None,
    other: Any = None,
    rounding_mode: str | None = None,
    a: Any = None,
    b: Any = None,
) -> Any:
    input, other = _either(input, a), _either(other, b)
    if rounding_mode != "trunc":
        return binary(g, "floor_divide" if rounding_mode else "div", input, other)
    if _are_numbers(input, other):
        return compute("trunc", compute("div", input, other))
    if is_float(promoted(input, other)):
        return g.op("trunc", input=g.div(input, other))
    return g.binary("floor_divide", g.sub(input, g.binary("fmod", input, other)), other)


@rule("pow", takes_numbers=True)
def power(g: Emitter, input: Any = None, exponent: Any = None, a: Any = None, b: Any = None) -> Any:
    if input is None:  # TorchScript's power of two numbers is a float.
        return compute("pow", a * 1.0, b)
    return binary(g, "pow", input, exponent)


def _logical_rule(op: str, bitwise: bool) -> Any:
    def lower(
        g: Emitter, input: Any = None, other: Any = None, a: Any = None, b: Any = None
    ) -> Any:
        input, other = _either(input, a), _either(other, b)
        if _are_numbers(input, other):
            return compute(op, input, other)
        if bitwise and promoted(input, other) != "bool":
            raise NoRule("it works on the bits of integers")
        return g.binary(op, input, other, "bool")

    return lower


for _name in ("and", "or", "xor"):
    _op = f"logical_{_name}"
    rule(_op, takes_numbers=True)(_logical_rule(_op, bitwise=False))
    rule(f"bitwise_{_name}", f"__{_name}__", takes_numbers=True)(_logical_rule(_op, bitwise=True))


@rule("logical_not", "__not__", takes_numbers=True)
def logical_not(g: Emitter, input: Any) -> Any:
    if _are_numbers(input):
        return compute("logical_not", input)
    return g.op("logical_not", input=g.cast(input, "bool"))


@rule("bitwise_not")
def bitwise_not(g: Emitter, input: Value) -> Value:
    return logical_not(g, input) if input.dtype == "bool" else g.sub(-1, input)


def _unary_rule(op: str, real: bool) -> Any:
    def lower(g: Emitter, input: Any = None, a: Any = None) -> Any:
        operand = _either(input, a)
        if _are_numbers(operand) and op in OPERATORS:
            return compute(op, operand)
        if _are_numbers(operand) and op == "reciprocal":
            return compute("div", 1, operand)
        value = g.tensor(operand, None if isinstance(operand, Value) else _tensor_dtype(operand))
        if op in ("floor", "ceil", "round", "trunc") and not is_float(value.dtype):
            return value
        return g.op(op, input=g.real(value) if real else value)

    return lower


def _tensor_dtype(number: Any) -> str:
    return dtype_of(number).replace("float64", "float32")


for _op in ("abs", "neg", "sign", "floor", "ceil", "round", "trunc"):
    rule(_op, takes_numbers=True)(_unary_rule(_op, real=False))
for _op in ("exp", "log", "sqrt", "rsqrt", "reciprocal", "erf", "sin", "cos", "isnan", "isinf"):
    rule(_op, takes_numbers=True)(_unary_rule(_op, real=True))

rule("tan")(lambda g, input: g.div(*(g.op(op, input=g.real(input)) for op in ("sin", "cos"))))
rule("square")(lambda g, input: g.binary("pow", input, 2))
rule("exp2")(lambda g, input: g.binary("pow", 2.0, input))
rule("log2")(lambda g, input: g.div(g.op("log", input=g.real(input)), math.log(2)))
rule("log10")(lambda g, input: g.div(g.op("log", input=g.real(input)), math.log(10)))
rule("isfinite")(lambda g, input: g.binary("lt", g.op("abs", input=g.real(input)), math.inf))


@rule("where.self", "where.Scalar", "where.ScalarSelf", "where.ScalarOther", takes_numbers=True)
def where(g: Emitter, condition: Operand, input: Operand, other: Operand) -> Value:
    return g.where(g.tensor(condition), input, other)


@rule("masked_fill", takes_numbers=True)
def masked_fill(g: Emitter, input: Value, mask: Value, value: Operand) -> Value:
    return g.where(mask, g.tensor(value, input.dtype), input)


@rule("clamp", "clip", "clamp_min", "clamp_max", takes_numbers=True)
def clamp(g: Emitter, input: Any, min: Any = None, max: Any = None) -> Any:
    bounds = {"maximum": min, "minimum": max}
    if isinstance(input, Value) and all(isinstance(b, int | float | None) for b in (min, max)):
        for bound in (min, max):
            input = input if bound is None else g.cast(input, promoted(input, bound))
        kind = float if is_float(input.dtype) else int
        low, high = (None if bound is None else kind(bound) for bound in (min, max))
        if low is None or high is None or low <= high:
            return g.op("clamp", input=input, min=low, max=high)
    for op, bound in bounds.items():
        input = input if bound is None else binary(g, op, input, bound)
    return input
