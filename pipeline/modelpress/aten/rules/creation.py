"""Ops that make a tensor. Uninitialized memory becomes zeros."""

from typing import Any

import numpy as np

from modelpress.aten.emitting.emitter import Emitter, Operand, is_float
from modelpress.aten.emitting.scalars import Number, Scalar, dtype_of
from modelpress.aten.errors import NoRule
from modelpress.aten.rules.shape import stack
from modelpress.aten.rules.table import boxed, rule
from modelpress.ir.graph import Value


def _default_dtype(*numbers: Number) -> str:
    dtypes = set(map(dtype_of, numbers))
    return "float32" if "float64" in dtypes or not dtypes else max(dtypes)


@rule("full")
@rule("zeros", "empty", fill_value=0.0)
@rule("ones", fill_value=1.0)
def full(g: Emitter, size: list[Any], fill_value: Number, dtype: str | None) -> Value:
    return g.full(size, fill_value, dtype or _default_dtype(fill_value))


@rule("full_like", "new_full")
@rule("zeros_like", "new_zeros", "empty_like", "new_empty", "zero", fill_value=0)
@rule("ones_like", "new_ones", fill_value=1)
def full_like(
    g: Emitter, input: Value, fill_value: Number, dtype: str | None = None, size: Any = None
) -> Value:
    return g.full(g.sizes(input) if size is None else size, fill_value, dtype or input.dtype)


rule("scalar_tensor")(lambda g, s, dtype: g.tensor(s, dtype or "float32"))


@rule("fill", takes_numbers=True)
def fill(g: Emitter, input: Value, value: Operand) -> Value:
    return g.full(g.sizes(input), value, input.dtype)


@rule("arange")
def arange(
    g: Emitter, end: Number, dtype: str | None, start: Number = 0, step: Number = 1
) -> Value:
    natural = _default_dtype(start, end, step)
    if not is_float(natural):
        return g.cast(g.arange(start, end, step), dtype)
    if dtype is not None and not is_float(dtype):
        raise NoRule("it counts in fractions and gives integers")
    # The length is decided in double precision: in float32, 0.1 would fit once more or less.
    return g.cast(g.arange(start, end, step, "float64"), dtype or natural)


@rule("linspace.default")
def linspace(g: Emitter, start: Number, end: Number, steps: Any, dtype: str | None) -> Value:
    if not any(isinstance(number, Scalar) for number in (start, end, steps)):
        raise NoRule("torch itself computes the constant")
    gaps = g.binary("maximum", steps - 1, 1, "float64")
    fractions = g.div(g.cast(g.arange(0, steps), "float64"), gaps)
    return g.cast(g.add(g.mul(fractions, end - start), start), dtype or "float32")


@rule("tensor", "as_tensor", takes_numbers=True)
def tensor(g: Emitter, content: Any, /, dtype: str | None) -> Value:
    if isinstance(content, Value):
        return g.cast(content, dtype)
    if not isinstance(content, list):
        return g.tensor(content, dtype) if dtype else boxed(g, content)
    numbers = np.array(content, object).ravel()
    dtype = dtype or _default_dtype(*numbers)
    if any(isinstance(number, Scalar) for number in numbers):
        return stack(g, [tensor(g, part, dtype) for part in content], 0)
    return g.graph.constant(np.array(content).astype(dtype))
