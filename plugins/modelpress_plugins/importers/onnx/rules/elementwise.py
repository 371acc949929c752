"""Arithmetic, comparisons, logic and casts."""

import functools
import math
from collections.abc import Callable, Sequence

import torch

from modelpress_plugins.importers.onnx.dtypes import dtype_of
from modelpress_plugins.importers.onnx.emitter import Emitter, Tensor
from modelpress_plugins.importers.onnx.rules.table import rule

_LOWERCASE = (
    *("Abs", "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Ceil", "Cos", "Cosh", "Exp"),
    *("Floor", "IsNaN", "Log", "Neg", "Reciprocal", "Round", "Sign", "Sin"),
    *("Sinh", "Sqrt", "Tan", "Add", "Sub", "Mul", "Where"),
)
_SAME_IN_ATEN = {name: name.lower() for name in _LOWERCASE} | {
    "Not": "logical_not",
    "And": "logical_and",
    "Or": "logical_or",
    "Xor": "logical_xor",
    "Equal": "eq",
    "Less": "lt",
    "LessOrEqual": "le",
    "Greater": "gt",
    "GreaterOrEqual": "ge",
    "BitwiseNot": "bitwise_not",
    "BitwiseAnd": "bitwise_and",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
    "Det": "linalg_det",
}


def same_in_aten(g: Emitter, *inputs: Tensor, op: str) -> Tensor:
    return g.op(op, *inputs)


for _name, _op in _SAME_IN_ATEN.items():
    rule(_name, op=_op)(same_in_aten)

rule("Identity")(lambda g, x: [x])
rule("Erf")(lambda g, x: x.erf().to(x.dtype))
rule("Mod")(lambda g, x, y, fmod=0: x.fmod(y) if fmod else x.remainder(y))


@rule("Sum", op="add")
@rule("Max", op="maximum")
@rule("Min", op="minimum")
def variadic(g: Emitter, *inputs: Tensor, op: str) -> Tensor:
    return functools.reduce(functools.partial(g.op, op), inputs)


@rule("Div")
def div(g: Emitter, x: Tensor, y: Tensor) -> Tensor:
    return x / y if x.is_float else g.op("div.Tensor_mode", x, y, rounding_mode="trunc")


@rule("Pow")
def power(g: Emitter, x: Tensor, y: Tensor) -> Tensor:
    """The result has the type of the base, whatever the exponent's is."""
    dtype = torch.float64 if y.is_float and not x.is_float else x.dtype
    return x.to(dtype).pow(y.to(dtype)).to(x.dtype)


@rule("Expm1", formula=lambda x: x.exp() - 1, series=[1 / math.factorial(n) for n in range(1, 7)])
@rule("Log1p", formula=lambda x: (x + 1).log(), series=[(-1) ** n / (n + 1) for n in range(6)])
def exact_near_zero(
    g: Emitter, x: Tensor, *, formula: Callable[[Tensor], Tensor], series: Sequence[float]
) -> Tensor:
    """Runtimes have only the formula, which loses a small x. The series starts at x to the 1."""
    wide = x.widened()
    total = functools.reduce(lambda rest, term: (rest + term) * wide, series[::-1], wide.like(0))
    return wide.abs().lt(0.01).where(total, formula(wide)).to(x.dtype)


@rule("BitShift")
def bit_shift(g: Emitter, x: Tensor, y: Tensor, *, direction: str) -> Tensor:
    return g.op(f"bitwise_{direction.lower()}_shift", x, y)


@rule("IsInf")
def is_inf(g: Emitter, x: Tensor, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    if detect_negative != detect_positive:
        return x.eq(math.inf if detect_positive else -math.inf)
    return x.isinf() if detect_positive else g.full(x.shape, False, torch.bool)


@rule("Cast")
def cast(g: Emitter, x: Tensor, *, to: int) -> Tensor:
    return (g.wrap(x.stand_in) if x.stored_as else x).to(dtype_of(to))


rule("CastLike")(lambda g, x, other: x.to(other.dtype))


@rule("Mean")
def mean(g: Emitter, *xs: Tensor) -> Tensor:
    return variadic(g, *xs, op="add") / len(xs)
