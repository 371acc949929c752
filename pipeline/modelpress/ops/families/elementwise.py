"""Unary ops, and binary ones that broadcast."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy  # `special` is slow to import, and loads on first use.
import torch

from modelpress.ir.graph import Value
from modelpress.ir.types import Array, TensorType
from modelpress.ops.dims import broadcast, require, shared_dtype
from modelpress.ops.families.precision import float_type, in_float, same_type
from modelpress.ops.trait import Trait

Formula = Callable[..., Any]
elementwise = partial(Trait, tags=["elementwise"])


def unary(name: str, reference: Formula, infer: Callable[..., TensorType]) -> Trait:
    return elementwise(name, getattr(torch, name), reference, infer, arguments={"input": "tensor"})


def real(name: str, formula: Formula) -> Trait:
    return unary(name, in_float(formula), float_type)


def exact(name: str, formula: Formula) -> Trait:
    return unary(name, lambda input: formula(input), same_type)


def predicate(name: str, formula: Formula) -> Trait:
    return unary(name, lambda input: formula(input), lambda input: TensorType("bool", input.shape))


def binary(name: str, formula: Formula, gives: str | None = None, kinds: str = "biuf") -> Trait:
    """An op of two operands whose dtype is of one of NumPy's `kinds`."""

    def kernel(input: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
        return getattr(torch, name)(input, other)

    def infer(input: Value, other: Value) -> TensorType:
        dtype = shared_dtype(input, other)
        require(np.dtype(dtype).kind in kinds, f"it does not take {dtype}")
        return TensorType(gives or dtype, broadcast(input.shape, other.shape))

    return elementwise(name, kernel, lambda input, other: formula(input, other), infer)


def power(base: Array, exponent: Array) -> Array:
    if base.dtype.kind != "i":
        return np.power(base, exponent)
    # NumPy refuses negative powers of integers, which ATen truncates.
    return np.where((exponent < 0) & (np.abs(base) != 1), 0, np.power(base, np.abs(exponent)))


def infer_where(condition: Value, input: Value, other: Value) -> TensorType:
    require(condition.dtype == "bool", f"the condition is {condition.dtype}, not bool")
    shape = broadcast(condition.shape, input.shape, other.shape)
    return TensorType(shared_dtype(input, other), shape)


def where_reference(condition: Array, input: Array, other: Array) -> Array:
    return np.where(condition, input, other)


TRAITS = (
    exact("abs", np.abs),
    exact("neg", np.negative),
    exact("sign", lambda x: (x > 0).astype(x.dtype) - (x < 0) if x.dtype != bool else x),
    exact("floor", np.floor),
    exact("ceil", np.ceil),
    exact("round", np.round),
    exact("trunc", np.trunc),
    real("exp", np.exp),
    real("log", np.log),
    real("sqrt", np.sqrt),
    real("rsqrt", lambda x: 1 / np.sqrt(x)),
    real("reciprocal", np.reciprocal),
    real("erf", lambda x: scipy.special.erf(x)),
    real("sin", np.sin),
    real("cos", np.cos),
    predicate("isnan", np.isnan),
    predicate("isinf", np.isinf),
    predicate("logical_not", np.logical_not),
    binary("add", np.add),
    binary("sub", np.subtract, kinds="iuf"),
    binary("mul", np.multiply),
    binary("div", np.divide, kinds="f"),
    binary("floor_divide", np.floor_divide, kinds="iuf"),
    binary("remainder", np.remainder, kinds="iuf"),
    binary("fmod", np.fmod, kinds="iuf"),
    binary("pow", power, kinds="iuf"),
    binary("maximum", np.maximum),
    binary("minimum", np.minimum),
    binary("eq", np.equal, "bool"),
    binary("ne", np.not_equal, "bool"),
    binary("lt", np.less, "bool"),
    binary("le", np.less_equal, "bool"),
    binary("gt", np.greater, "bool"),
    binary("ge", np.greater_equal, "bool"),
    binary("logical_and", np.logical_and, "bool"),
    binary("logical_or", np.logical_or, "bool"),
    binary("logical_xor", np.logical_xor, "bool"),
    elementwise("where", torch.where, where_reference, infer_where),
)
