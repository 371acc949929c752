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
    "ne": ("not_equal",),
    "lt": ("less",),
    "le": ("less_equal",),
    "gt": ("greater",),
    "ge": ("greater_equal",),
    "maximum": ("max.other", "max.int", "max.float", "max.int_float", "max.float_int"),
    "minimum": ("min.other", "min.int", "min.float", "min.int_float", "min.float_int"),
}
_BOOLEAN_FORMS = {"add": "or", "maximum": "or", "mul": "and", "minimum": "and"}
_ROUNDINGS = ("floor", "ceil", "round", "trunc")
_OF_REALS = ("exp", "log", "sqrt", "rsqrt", "reciprocal", "erf", "sin", "cos", "isnan", "isinf")


def _are_numbers(*operands: Operand) -> bool:
    return not any(isinstance(operand, Value) for operand in operands)


@rule("eq", "remainder", "fmod", takes_numbers=True)
def binary(g: Emitter, input: Any, other: Any, /, op: str) -> Any:
    if isinstance(other, list):
        raise NoRule("it repeats a list")
    if _are_numbers(input, other) and op in OPERATORS:
        return compute(op, input, other)
    if op == "div":
        return g.div(input, other)
    if promoted(input, other) == "bool" and op in _BOOLEAN_FORMS:
        op = f"logical_{_BOOLEAN_FORMS[op]}"
    return g.binary(op, input, other)


for _op, _aliases in _ALIASES.items():
    rule(_op, *_aliases, op=_op, takes_numbers=True)(binary)


@rule("add", takes_numbers=True)
@rule("sub", "subtract", op="sub", takes_numbers=True)
def add_or_sub(g: Emitter, input: Any, other: Any, /, op: str, alpha: Any = 1) -> Any:
    if alpha != 1:
        if isinstance(input, Value) and isinstance(other, Value):
            other = g.cast(other, promoted(input, other))
        other = binary(g, other, alpha, "mul")
    return binary(g, input, other, op)


@rule("rsub", takes_numbers=True)
def rsub(g: Emitter, input: Any, other: Any, alpha: Any) -> Any:
    return add_or_sub(g, other, input, "sub", alpha)


@rule("div", "divide", "true_divide", takes_numbers=True)
def div(g: Emitter, input: Any, other: Any, /, rounding_mode: str | None = None) -> Any:
    if rounding_mode != "trunc":
        return binary(g, input, other, "floor_divide" if rounding_mode else "div")
    if _are_numbers(input, other):
        return compute("trunc", compute("div", input, other))
    if is_float(promoted(input, other)):
        return g.op("trunc", input=g.div(input, other))
    return g.binary("floor_divide", g.sub(input, g.binary("fmod", input, other)), other)


@rule("pow", takes_numbers=True)
def power(g: Emitter, input: Any = None, exponent: Any = None, a: Any = None, b: Any = None) -> Any:
    if input is None:  # TorchScript's power of two numbers is a float.
        return compute("pow", a * 1.0, b)
    return binary(g, input, exponent, "pow")


@rule("logical_and", "logical_or", "logical_xor", takes_numbers=True)
def logical(g: Emitter, input: Any, other: Any, op: str) -> Any:
    if _are_numbers(input, other):
        return compute(op, input, other)
    return g.binary(op, input, other, "bool")


@rule("bitwise_and", "__and__", op="logical_and", takes_numbers=True)
@rule("bitwise_or", "__or__", op="logical_or", takes_numbers=True)
@rule("bitwise_xor", "__xor__", op="logical_xor", takes_numbers=True)
def bitwise(g: Emitter, input: Any, other: Any, /, op: str) -> Any:
    if not _are_numbers(input, other) and promoted(input, other) != "bool":
        raise NoRule("it works on the bits of integers")
    return logical(g, input, other, op)


@rule("logical_not", "__not__", takes_numbers=True)
def logical_not(g: Emitter, input: Any) -> Any:
    if _are_numbers(input):
        return compute("logical_not", input)
    return g.op("logical_not", input=g.cast(input, "bool"))


@rule("bitwise_not")
def bitwise_not(g: Emitter, input: Value) -> Value:
    return logical_not(g, input) if input.dtype == "bool" else g.sub(-1, input)


@rule("abs", "neg", "sign", *_ROUNDINGS, *_OF_REALS, takes_numbers=True)
def unary(g: Emitter, input: Any, /, op: str) -> Any:
    if _are_numbers(input):
        if op in OPERATORS:
            return compute(op, input)
        if op == "reciprocal":
            return compute("div", 1, input)
        input = g.tensor(input, dtype_of(input).replace("float64", "float32"))
    if op in _ROUNDINGS and not is_float(input.dtype):
        return input
    return g.op(op, input=g.real(input) if op in _OF_REALS else input)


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
    if isinstance(input, Value) and all(isinstance(b, int | float | None) for b in (min, max)):
        for bound in (min, max):
            input = input if bound is None else g.cast(input, promoted(input, bound))
        kind = float if is_float(input.dtype) else int
        low, high = (None if bound is None else kind(bound) for bound in (min, max))
        if low is None or high is None or low <= high:
            return g.op("clamp", input=input, min=low, max=high)
    for op, bound in (("maximum", min), ("minimum", max)):
        input = input if bound is None else binary(g, input, bound, op)
    return input
