"""Arithmetic, comparisons, logic and conversions."""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from modelpress_plugins.targets.ncnn import elementwise as each
from modelpress_plugins.targets.ncnn import sizes
from modelpress_plugins.targets.ncnn.network import Network, Tensor, binary
from modelpress_plugins.targets.ncnn.sizes import Inexpressible, Size

Rule = Callable[..., Tensor]

_UNARY = ("abs", "exp", "sqrt", "rsqrt", "reciprocal", "sin", "cos")
_NARROW = ("int8", "uint8", "int16")


def _refuse_wrapping(net: Network, dtypes: Collection[str]) -> None:
    if (dtype := net.node.output.dtype) in dtypes:
        raise Inexpressible(f"it computes in float32, where {dtype} wraps around")


def _binary(compute: Rule, on_sizes: Callable[[Size, Size], Size] | None = None) -> Rule:
    def rule(net: Network, input: Tensor, other: Tensor) -> Tensor:
        if net.node.op in ("add", "sub", "mul", "pow"):
            _refuse_wrapping(net, _NARROW)
        a, b = input.as_size, other.as_size
        size = on_sizes(a, b) if on_sizes and a is not None and b is not None else None
        if size is not None and isinstance(size := sizes.settled(size), int):
            return net.constant(size)
        return dataclasses.replace(compute(input, other), size=size)

    return rule


def _neg(net: Network, input: Tensor) -> Tensor:
    _refuse_wrapping(net, ["uint8"])
    size = None if input.size is None else input.size * -1
    return dataclasses.replace(each.unary("neg", input), size=size)


def _power(a: Tensor, b: Tensor) -> Tensor:
    is_integer = np.dtype(a.net.node.output.dtype).kind == "i"
    return each.unary("round", each.power(a, b)) if is_integer else each.power(a, b)


_QUOTIENTS: dict[str, Rule] = {
    "floor": _binary(each.floor_divide, sizes.floor_quotient),
    "ceil": _binary(each.ceil_divide, sizes.ceil_quotient),
    "trunc": _binary(each.trunc_divide, sizes.trunc_quotient),
    "round": _binary(each.round_divide),
}


def _rounded(net: Network, op: str, input: Tensor) -> Tensor:
    """Round to an integer. A quotient's last bit is unsure, so one is worked out again."""
    producer = net.node["input"].producer
    if producer is not None and producer.op == "div":
        return _QUOTIENTS[op](net, *map(net.tensor, producer.inputs))
    return each.unary(op, input) if input.size is None else input


def _to(net: Network, input: Tensor, dtype: str) -> Tensor:
    old = np.dtype(net.node["input"].dtype)
    if dtype == "bool":
        return each.is_nonzero(input)
    if dtype in _NARROW and not np.can_cast(old, dtype):
        low, span = np.iinfo(dtype).min, net.constant(2.0 ** np.iinfo(dtype).bits)
        whole = _rounded(net, "trunc", input) - low
        return whole - each.floor_divide(whole, span) * span + low
    return _rounded(net, "trunc", input) if old.kind == "f" != np.dtype(dtype).kind else input


def _fake_quantize(
    net: Network, input: Tensor, scale: float, zero_point: int, quant_min: int, quant_max: int
) -> Tensor:
    """An int8 layer rounds its own input, which leaves these layers unused."""
    steps = each.clip(input * (1 / scale), quant_min - zero_point, quant_max - zero_point)
    return each.unary("round", steps) * scale


def _log1p(x: Tensor) -> Tensor:
    """The second term restores what rounding 1 + x lost."""
    rounded = x + 1
    return each.log(rounded) + (x - (rounded - 1)) / each.clip(rounded, 1e-30)


def _asinh(x: Tensor) -> Tensor:
    """log(a + sqrt(a² + 1)) for a = |x|, in a form that neither overflows nor loses a small a."""
    size = each.unary("abs", x)
    inverse = 1 / each.clip(size, 1e-4)
    rest = size / (inverse + each.unary("sqrt", each.unary("square", inverse) + 1))
    return _log1p(size + rest * (size * inverse)) * each.sign(x)


def _logaddexp(net: Network, self: Tensor, other: Tensor) -> Tensor:
    gap = each.unary("abs", each.difference(self, other))
    return binary("maximum", self, other) + _log1p(_exp(0 - gap))


_exp, _sqrt = (functools.partial(each.unary, op) for op in ("exp", "sqrt"))
_COMPOSED: dict[str, Rule] = {
    **{op: functools.partial(each.unary, op) for op in ("tan", "asin", "acos", "atan")},
    "log1p": _log1p,
    "log2": lambda x: each.log(x) * (1 / math.log(2)),
    "log10": lambda x: each.log(x) * (1 / math.log(10)),
    "exp2": lambda x: _exp(x * math.log(2)),
    "expm1": lambda x: _exp(x) - 1,
    "sinh": lambda x: (_exp(x) - _exp(0 - x)) * 0.5,
    "cosh": lambda x: (_exp(x) + _exp(0 - x)) * 0.5,
    "asinh": _asinh,
    "acosh": lambda x: _log1p(x - 1 + _sqrt(x - 1) * _sqrt(x + 1)),
    "atanh": lambda x: (_log1p(x) - _log1p(0 - x)) * 0.5,
}


def _differs(a: Tensor, b: Tensor) -> Tensor:
    return each.is_nonzero(each.difference(a, b))


RULES: dict[str, Any] = {
    **{op: lambda net, input, op=op: each.unary(op, input) for op in _UNARY},
    **{op: lambda net, input, op=op: _rounded(net, op, input) for op in _QUOTIENTS},
    **{f"aten::{op}": lambda net, self, op=op: _COMPOSED[op](self) for op in _COMPOSED},
    "aten::atan2": lambda net, self, other: binary("atan2", self, other),
    "aten::logaddexp": _logaddexp,
    "neg": _neg,
    "log": lambda net, input: each.log(input),
    "sign": lambda net, input: each.sign(input),
    "isinf": lambda net, input: each.is_infinite(input),
    "logical_not": lambda net, input: 1 - input,
    "add": _binary(operator.add, operator.add),
    "sub": _binary(operator.sub, operator.sub),
    "mul": _binary(operator.mul, operator.mul),
    "div": _binary(operator.truediv),
    "maximum": _binary(functools.partial(binary, "maximum"), sizes.larger),
    "minimum": _binary(functools.partial(binary, "minimum"), sizes.smaller),
    "floor_divide": _QUOTIENTS["floor"],
    "remainder": _binary(lambda a, b: a - each.floor_divide(a, b) * b, sizes.remainder),
    "fmod": _binary(lambda a, b: a - each.trunc_divide(a, b) * b),
    "pow": _binary(_power),
    "gt": _binary(each.greater),
    "lt": _binary(lambda a, b: each.greater(b, a)),
    "ge": _binary(lambda a, b: 1 - each.greater(b, a)),
    "le": _binary(lambda a, b: 1 - each.greater(a, b)),
    "ne": _binary(_differs),
    "eq": _binary(lambda a, b: 1 - _differs(a, b)),
    "logical_and": _binary(functools.partial(binary, "minimum")),
    "logical_or": _binary(functools.partial(binary, "maximum")),
    "logical_xor": _binary(lambda a, b: each.unary("abs", a - b)),
    "where": lambda net, condition, input, other: each.where(condition, input, other),
    "to": _to,
    "fake_quantize": _fake_quantize,
}
