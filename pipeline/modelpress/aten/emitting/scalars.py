"""Python numbers that are known only at run time, and arithmetic that mixes them with literals."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

from modelpress.aten.errors import NoRule
from modelpress.ir.graph import Value

OPERATORS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "pow": operator.pow,
    "maximum": max,
    "minimum": min,
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    "logical_and": operator.and_,
    "logical_or": operator.or_,
    "logical_xor": operator.xor,
    "logical_not": operator.not_,
    "neg": operator.neg,
    "abs": abs,
    "round": round,
    **{name: getattr(math, name) for name in ("floor", "ceil", "trunc", "sqrt", "exp", "log")},
}
KINDS = {"bool": bool, "int64": int, "float64": float}
_REAL = {"div", "sqrt", "exp", "log"}
_ROUNDING = {"floor", "ceil", "trunc", "round"}
_RIGHT_IDENTITY = {"add": 0, "sub": 0, "mul": 1, "floor_divide": 1}
_WITH_ITSELF = {"eq": True, "le": True, "ge": True, "ne": False, "lt": False, "gt": False, "sub": 0}


class ValueWriter(Protocol):
    """What arithmetic on run-time numbers needs of the graph's writer."""

    def op(self, op: str, /, **args: Any) -> Value: ...

    def tensor(self, operand: Value | Number, dtype: str | None = None) -> Value: ...


def _methods(op: str) -> tuple[Callable[[Scalar, Any], Any], Callable[[Scalar, Any], Any]]:
    """An operator's method, and its reflected one."""
    return lambda a, b: compute(op, a, b), lambda b, a: compute(op, a, b)


class Scalar:
    """A bool, int or float held by a value of rank 0. Unlike a tensor, it never widens a dtype."""

    def __init__(self, writer: ValueWriter, value: Value) -> None:
        self.writer, self.value = writer, value

    __add__, __radd__ = _methods("add")
    __sub__, __rsub__ = _methods("sub")
    __mul__, __rmul__ = _methods("mul")
    __truediv__, __rtruediv__ = _methods("div")
    __floordiv__, __rfloordiv__ = _methods("floor_divide")
    __mod__, __rmod__ = _methods("remainder")

    def __neg__(self) -> Any:
        return compute("neg", self)

    def __bool__(self) -> bool:
        raise NoRule("it needs a number that is known only at run time")


Number: TypeAlias = bool | int | float | Scalar


def dtype_of(number: Number) -> str:
    if isinstance(number, Scalar):
        return number.value.dtype
    return next(dtype for dtype, kind in KINDS.items() if isinstance(number, kind))


def convert(number: Number, dtype: str) -> Any:
    """`bool()`, `int()` or `float()`."""
    if isinstance(number, Scalar):
        return Scalar(number.writer, number.writer.tensor(number, dtype))
    return KINDS[dtype](number)


def compute(op: str, *operands: Any) -> Any:
    """Apply one of `OPERATORS` with Python's meaning, now if every operand is known."""
    dynamic = [operand for operand in operands if isinstance(operand, Scalar)]
    if not dynamic:
        return OPERATORS[op](*operands)
    g = dynamic[0].writer
    if op in ("add", "mul") and not isinstance(operands[0], Scalar):
        operands = operands[::-1]
    dtype = max(map(dtype_of, operands), key=list(KINDS).index)
    if op in _REAL:
        dtype = "float64"
    elif op == "logical_not":
        dtype = "bool"
    elif op.startswith("logical") and dtype != "bool":
        raise NoRule("bitwise arithmetic on run-time integers has no canonical form")
    elif dtype == "bool" and not op.startswith("logical"):
        dtype = "int64"
    if dtype == "int64":
        if op in _ROUNDING or (op in _RIGHT_IDENTITY and operands[1] == _RIGHT_IDENTITY[op]):
            return convert(operands[0], dtype)
        if op in _WITH_ITSELF and len(dynamic) == 2 and dynamic[0].value is dynamic[1].value:
            return _WITH_ITSELF[op]
    values = [g.tensor(operand, dtype) for operand in operands]
    result = g.op(op, **dict(zip(("input", "other"), values, strict=False)))
    return Scalar(g, g.tensor(result, "int64") if op in _ROUNDING else result)
