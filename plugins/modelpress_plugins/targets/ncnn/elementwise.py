"""Functions of single elements. Blobs hold only floats, so a truth value is 0.0 or 1.0."""

import math
from typing import Any

import numpy as np

from modelpress_plugins.targets.ncnn.layers import LARGEST_FLOAT
from modelpress_plugins.targets.ncnn.network import Tensor, binary

UNARY_OPS: dict[str, tuple[int, Any]] = {
    "abs": (0, np.abs),
    "neg": (1, np.negative),
    "floor": (2, np.floor),
    "ceil": (3, np.ceil),
    "square": (4, np.square),
    "sqrt": (5, np.sqrt),
    "rsqrt": (6, lambda x: 1 / np.sqrt(x)),
    "exp": (7, np.exp),
    "log": (8, np.log),
    "sin": (9, np.sin),
    "cos": (10, np.cos),
    "tan": (11, np.tan),
    "asin": (12, np.arcsin),
    "acos": (13, np.arccos),
    "atan": (14, np.arctan),
    "reciprocal": (15, np.reciprocal),
    "round": (18, np.rint),
    "trunc": (19, np.trunc),
}


def unary(op: str, x: Tensor) -> Tensor:
    code, reference = UNARY_OPS[op]
    if x.data is None:
        return x.through("UnaryOp", {0: code})
    with np.errstate(all="ignore"):
        return x.net.constant(reference(x.data.astype(np.float32)))


def clip(x: Tensor, low: float = -math.inf, high: float = math.inf) -> Tensor:
    """An infinite bound is the largest finite one."""
    low, high = (float(max(-LARGEST_FLOAT, min(bound, LARGEST_FLOAT))) for bound in (low, high))
    if x.data is not None:
        return x.net.constant(np.clip(x.data.astype(np.float32), low, high))
    return x.through("Clip", {0: min(low, high), 1: high})


def is_positive(x: Tensor) -> Tensor:
    return unary("ceil", clip(x, 0, 1))


def is_nonzero(x: Tensor) -> Tensor:
    return is_positive(unary("abs", x))


def is_infinite(x: Tensor) -> Tensor:
    return is_positive(unary("abs", x) - LARGEST_FLOAT)


def sign(x: Tensor) -> Tensor:
    return is_positive(x) - is_positive(0 - x)


def difference(a: Tensor, b: Tensor) -> Tensor:
    """Something with the sign of a - b, and zero for equal infinities, which would give NaN."""
    if any(x.data is not None and np.isfinite(x.data).all() for x in (a, b)):
        return a - b
    return clip(a) - clip(b)


def greater(a: Tensor, b: Tensor) -> Tensor:
    return is_positive(difference(a, b))


def infinity(truth: Tensor) -> Tensor:
    """Infinity where it is true, else 0, by overflow: 0 times infinity would be NaN."""
    return truth * LARGEST_FLOAT * LARGEST_FLOAT


def where(condition: Tensor, chosen: Tensor, other: Tensor) -> Tensor:
    """Select with minima and maxima, since a product would let a rejected infinity through."""
    gate = infinity(condition - 0.5)
    return binary("maximum", _capped(chosen, gate), _capped(other, 0 - gate))


def _capped(x: Tensor, cap: Tensor) -> Tensor:
    capped = binary("minimum", x, cap)
    # Of a NaN and a number, vector code gives the second and scalar code the first.
    return capped if x.data is not None else binary("minimum", cap, capped)


def log(x: Tensor) -> Tensor:
    """ncnn's gives NaN for 0."""
    is_zero = 1 - is_nonzero(x)
    return unary("log", x + is_zero) - infinity(is_zero)


def floor_divide(a: Tensor, b: Tensor) -> Tensor:
    """ncnn divides by an estimated reciprocal, so 21 / 7 may fall short of 3: check the rest."""
    quotient = unary("floor", a / b)
    rest = (a - quotient * b) * sign(b)
    return quotient + (1 - is_positive(unary("abs", b) - rest)) - is_positive(0 - rest)


def ceil_divide(a: Tensor, b: Tensor) -> Tensor:
    return 0 - floor_divide(0 - a, b)


def trunc_divide(a: Tensor, b: Tensor) -> Tensor:
    return floor_divide(unary("abs", a), unary("abs", b)) * sign(a) * sign(b)


def round_divide(a: Tensor, b: Tensor) -> Tensor:
    """The rest tells if the quotient is under, at or over a half, which goes to the even side."""
    quotient = floor_divide(a, b)
    side = sign(2 * unary("abs", a - quotient * b) - unary("abs", b))
    return unary("round", quotient + (side * 0.25 + 0.5))


def power(base: Tensor, exponent: Tensor) -> Tensor:
    """ncnn's is exp(b log a), which gives 2e38 for a base that is not positive."""
    number = exponent.number
    if number is not None and abs(number) <= 64 and (2 * number).is_integer():
        base = base.reshape(*(1,) * (exponent.rank - base.rank), *base.shape)
        return _half_power(base, number)
    if base.data is not None and (base.data > 0).all():
        return binary("pow", base, exponent)
    is_zero = 1 - is_nonzero(base)
    result = binary("pow", unary("abs", base) + is_zero, exponent)
    result = (
        result - is_zero * is_positive(exponent) + infinity(is_zero * is_positive(0 - exponent))
    )
    if number is not None and number % 2 != 1:
        return result
    is_odd = is_nonzero(exponent - 2 * unary("floor", exponent * 0.5))
    return result * (1 - 2 * is_odd * is_positive(0 - base))


def _half_power(x: Tensor, exponent: float) -> Tensor:
    if exponent < 0:
        return 1 / _half_power(x, -exponent)
    if not exponent.is_integer():
        return _half_power(unary("sqrt", x), 2 * exponent)
    if exponent < 2:
        return x if exponent else clip(x, 1, 1)
    even = unary("square", _half_power(x, exponent // 2))
    return even * x if exponent % 2 else even
