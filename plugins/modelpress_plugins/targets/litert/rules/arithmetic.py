"""Unary and binary ops, comparisons and casts."""

import functools
import math
from collections.abc import Callable
from typing import Any

from modelpress_plugins.targets.litert.movement import expanded
from modelpress_plugins.targets.litert.network import Network, Refusal
from modelpress_plugins.targets.litert.tensors import Tensor, where

_ERF_SLOPE = 0.3275911
_ERF_TERMS = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)
"""Abramowitz and Stegun's formula 7.1.26, which errs by at most 1.5e-7."""
_ERF_SERIES = (-1 / 42, 1 / 10, -1 / 3, 1)
"""Below a quarter, the Taylor series has the smaller relative error."""
_MOST_FACTORS = 64


def number(x: Tensor) -> Tensor:
    """LiteRT does no arithmetic on booleans."""
    return x.to("int32") if x.dtype == "bool" else x


def _real(code: str) -> Any:
    return lambda net, input: input.to("float32").through(code)


def _to_whole(code: str) -> Any:
    return lambda net, input: input.through(code) if input.dtype == "float32" else input


def _binary(code: str) -> Any:
    return lambda net, input, other: number(input).through(code, number(other))


def _logical(code: str) -> Any:
    return lambda net, input, other: input.to("bool").through(code, other.to("bool"))


def _sign(net: Network, input: Tensor) -> Tensor:
    x = number(input)
    return (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


def _trunc(net: Network, input: Tensor) -> Tensor:
    if input.dtype != "float32":
        return input
    return input.clip(0, None).through("FLOOR") + input.clip(None, 0).through("CEIL")


def _polynomial(terms: tuple[float, ...], x: Tensor) -> Tensor:
    return functools.reduce(
        lambda total, term: total * x + term, terms[2:], x * terms[0] + terms[1]
    )


def _erf(net: Network, input: Tensor) -> Tensor:
    x = input.to("float32")
    t, square = 1 / (abs(x) * _ERF_SLOPE + 1), x * x
    far = 1 - _polynomial(_ERF_TERMS, t) * t * (-square).through("EXP")
    near = _polynomial(_ERF_SERIES, square) * x * (2 / math.sqrt(math.pi))
    return where(abs(x) < 0.25, near, where(x < 0, -far, far))


def _floor_divide(net: Network, input: Tensor, other: Tensor) -> Tensor:
    """int64 has no division. Each float32 quotient of what is left finds 21 bits or more."""
    if input.dtype == "int32":
        return input // other
    left = input - input % other
    if input.dtype == "float32":  # As in ATen: 1 // 0.1 is 9, though 1 / 0.1 rounds to 10.
        return (left / other).through("ROUND")
    parts = []
    for _ in range(3):
        parts.append((left.to("float32") / other.to("float32")).through("ROUND").to("int64"))
        left = left - parts[-1] * other
    return parts[0] + parts[1] + parts[2]


def _fmod(net: Network, input: Tensor, other: Tensor) -> Tensor:
    size = abs(input) % abs(other)
    return where(input < 0, -size, size)


def _pow(net: Network, input: Tensor, other: Tensor) -> Tensor:
    is_single = other.data is not None and other.data.size == 1 and other.rank <= input.rank
    exponent = other.data.item() if other.data is not None and is_single else math.nan
    is_float = input.dtype == "float32"
    if exponent in range(1, 5 if is_float else _MOST_FACTORS):
        return functools.reduce(lambda total, x: total * x, [input] * int(exponent))
    if not is_float:
        raise Refusal(
            "it raises integers only to a constant, positive power", "Cast them to float."
        )
    return input.through("SQRT") if exponent == 0.5 else input.through("POW", other)


def _atan2(net: Network, self: Tensor, other: Tensor) -> Tensor:
    """The kernel does not broadcast."""
    sizes = (self + other).sizes()
    y, x = (expanded(tensor.to("float32"), sizes) for tensor in (self, other))
    return y.through("ATAN2", x)


def _log1p(x: Tensor) -> Tensor:
    """XNNPACK's LOG errs by 1e-7 near 1, so a small x takes the series of 2 atanh(x / (2 + x))."""
    ratio = x / (x + 2)
    near = _polynomial((2 / 7, 2 / 5, 2 / 3, 2), ratio * ratio) * ratio
    return where(abs(x) < 0.25, near, (x + 1).through("LOG"))


def _cosh(x: Tensor) -> Tensor:
    return (x.through("EXP") + (-x).through("EXP")) * 0.5


def _asinh(x: Tensor) -> Tensor:
    """log(a + sqrt(a² + 1)) for a = |x|, in a form that neither overflows nor loses a small a."""
    inverse = 1 / abs(x).clip(1e-12, None)
    size = _log1p(abs(x) + abs(x) / (inverse + (inverse * inverse + 1).through("SQRT")))
    return where(x < 0, -size, size)


def _other_leg(x: Tensor) -> Tensor:
    return ((1 - x) * (x + 1)).through("SQRT")


_COMPOSED: dict[str, Callable[[Tensor], Tensor]] = {
    "tan": lambda x: x.through("SIN") / x.through("COS"),
    "asin": lambda x: x.through("ATAN2", _other_leg(x)),
    "acos": lambda x: _other_leg(x).through("ATAN2", x),
    "atan": lambda x: _atan2(x.net, x, x.constant(1)),
    "sinh": lambda x: x.through("TANH") * _cosh(x),
    "cosh": _cosh,
    "asinh": _asinh,
    "acosh": lambda x: _log1p(x - 1 + (x - 1).through("SQRT") * (x + 1).through("SQRT")),
    "atanh": lambda x: (_log1p(x) - _log1p(-x)) * 0.5,
    "expm1": lambda x: (x * 0.5).through("TANH") * (x.through("EXP") + 1),
    "exp2": lambda x: (x * math.log(2)).through("EXP"),
    "log1p": _log1p,
    "log2": lambda x: x.through("LOG") / math.log(2),
    "log10": lambda x: x.through("LOG") / math.log(10),
}


def _isnan(net: Network, input: Tensor) -> Tensor:
    raise Refusal("XNNPACK's layers turn NaN into numbers, so a test for it would miss")


RULES: dict[str, Any] = {
    **{op: _real(op.upper()) for op in ("exp", "log", "sqrt", "sin", "cos")},
    **{op: _to_whole(op.upper()) for op in ("floor", "ceil", "round")},
    **{op: _binary(op.upper()) for op in ("add", "sub", "mul", "div", "maximum", "minimum")},
    "abs": lambda net, input: abs(number(input)),
    "neg": lambda net, input: -input,
    "sign": _sign,
    "trunc": _trunc,
    "reciprocal": lambda net, input: 1 / input.to("float32"),
    # XNNPACK's RSQRT gives NaN for zero.
    "rsqrt": lambda net, input: 1 / input.to("float32").through("SQRT"),
    "erf": _erf,
    "isnan": _isnan,
    "isinf": lambda net, input: abs(input.to("float32")).through("EQUAL", math.inf),
    "floor_divide": _floor_divide,
    "remainder": _binary("FLOOR_MOD"),
    "fmod": _fmod,
    "pow": _pow,
    "eq": _binary("EQUAL"),
    "ne": _binary("NOT_EQUAL"),
    "lt": _binary("LESS"),
    "le": _binary("LESS_EQUAL"),
    "gt": _binary("GREATER"),
    "ge": _binary("GREATER_EQUAL"),
    "logical_not": lambda net, input: input.to("bool").through("LOGICAL_NOT"),
    "logical_and": _logical("LOGICAL_AND"),
    "logical_or": _logical("LOGICAL_OR"),
    "logical_xor": _logical("NOT_EQUAL"),
    "where": lambda net, condition, input, other: where(condition, input, other),
    "to": lambda net, input, dtype: input.to("float32") if dtype == "float64" else input,
    "aten::atan2": _atan2,
    **{
        f"aten::{op}": lambda net, self, op=op: _COMPOSED[op](self.to("float32"))
        for op in _COMPOSED
    },
}
