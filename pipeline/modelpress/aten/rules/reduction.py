"""Reductions, and the statistics and norms that are made of them.

`**over` stands for `dim` and `keepdim`, which only some of an op's overloads have.
"""

import math
from typing import Any

import numpy as np

from modelpress.aten.emitting.emitter import Emitter, axis, has_scalar, is_float
from modelpress.aten.emitting.scalars import compute
from modelpress.aten.errors import NoRule
from modelpress.aten.rules.arithmetic import logical_not
from modelpress.aten.rules.table import rule
from modelpress.ir.graph import Value

_MOST_COMPARISONS = 2**24


def _axes(dim: Any, rank: int) -> list[int]:
    """None and an empty list both mean every axis."""
    dims = dim if isinstance(dim, list) else [] if dim is None else [dim]
    return sorted(axis(item, rank) for item in dims) if dims and rank else list(range(rank))


@rule("amax", "max.default", op="amax")
@rule("amin", "min.default", op="amin")
def reduce(g: Emitter, op: str, input: Value, dim: Any = None, keepdim: bool = False) -> Value:
    if input.rank == 0:
        return input
    if input.dtype == "bool":
        return g.cast(reduce(g, op, g.cast(input, "int32"), dim, keepdim), "bool")
    return g.op(op, input=input, dims=_axes(dim, input.rank), keepdim=bool(keepdim))


def _accumulator(g: Emitter, input: Value, dtype: str | None) -> Value:
    return g.cast(input, dtype or (input.dtype if is_float(input.dtype) else "int64"))


@rule("sum", "mean", "prod")
def accumulate(g: Emitter, input: Value, op: str, dtype: str | None = None, **over: Any) -> Value:
    return reduce(g, op, _accumulator(g, input, dtype), **over)


@rule("argmax", "argmin")
def position(g: Emitter, input: Value, dim: int | None, keepdim: bool, op: str) -> Value:
    value = g.cast(input, "int32") if input.dtype == "bool" else input
    if dim is not None and input.rank:
        return g.op(op, input=value, dim=axis(dim, input.rank), keepdim=keepdim)
    result = g.op(op, input=g.reshape(value, [-1]), dim=0, keepdim=False)
    return g.with_rank(result, input.rank if keepdim else 0)


@rule("max.dim", "min.dim")
def extreme(g: Emitter, input: Value, dim: int, keepdim: bool, op: str) -> tuple[Value, Value]:
    return reduce(g, f"a{op}", input, dim, keepdim), position(g, input, dim, keepdim, f"arg{op}")


@rule("any")
def any_of(g: Emitter, input: Value, dim: Any = None, keepdim: bool = False) -> Value:
    """A sum, unlike a maximum, is defined for a tensor without elements."""
    flags = g.cast(g.cast(input, "bool"), "int64")
    result = g.binary("gt", flags if dim == [] else reduce(g, "sum", flags, dim, keepdim), 0)
    return g.cast(result, "uint8") if input.dtype == "uint8" else result


@rule("all")
def all_of(g: Emitter, input: Value, dim: Any = None, keepdim: bool = False) -> Value:
    result = logical_not(g, any_of(g, logical_not(g, input), dim, keepdim))
    return g.cast(result, "uint8") if input.dtype == "uint8" else result


@rule("cumsum")
def cumsum(g: Emitter, input: Value, dim: int, dtype: str | None) -> Value:
    value = _accumulator(g, input, dtype)
    return g.op("cumsum", input=value, dim=axis(dim, input.rank)) if input.rank else value


@rule("histc")
def histc(g: Emitter, input: Value, bins: Any, min: Any, max: Any) -> Value:
    """Count by comparing with the edges. A runtime's division could tip a value that is on one."""
    if has_scalar([bins, min, max]) or min == max:
        raise NoRule("its edges are known only at run time")
    if math.prod(size for size in input.shape if isinstance(size, int)) * bins > _MOST_COMPARISONS:
        raise NoRule("it has too many elements to compare each with every edge")
    edges = (min + np.arange(bins) * (max - min) / bins).astype(input.dtype)
    column = g.reshape(input, [-1, 1])
    reached = [g.binary("ge", column, g.graph.constant(edges)), g.binary("gt", column, max)]
    counts = accumulate(g, g.op("cat", tensors=reached, dim=1), "sum", dim=0)
    return g.cast(g.sub(g.slice(counts, 0, 0, bins), g.slice(counts, 0, 1, None)), input.dtype)


@rule("topk")
def topk(g: Emitter, input: Value, k: Any, dim: int, largest: bool) -> tuple[Value, ...]:
    return tuple(g.ops("topk", input=input, k=k, dim=axis(dim, input.rank), largest=largest))


@rule("var", "std", "var_mean", "std_mean")
def variance(
    g: Emitter, input: Value, op: str, unbiased: bool = True, correction: Any = None, **over: Any
) -> Any:
    centred = g.sub(input, reduce(g, "mean", input, over.get("dim"), keepdim=True))
    result = reduce(g, "mean", g.mul(centred, centred), **over)
    correction = int(unbiased) if correction is None else correction
    if correction != 0:
        count = math.prod(g.size(input, dim) for dim in _axes(over.get("dim"), input.rank))
        freedom = compute("maximum", count - correction, 0)
        result = g.mul(result, math.inf if freedom == 0 else count / freedom)
    result = g.op("sqrt", input=result) if op.startswith("std") else result
    return (result, reduce(g, "mean", input, **over)) if op.endswith("mean") else result


@rule("linalg_vector_norm", "norm")
def vector_norm(g: Emitter, input: Value, ord: Any, /, dtype: Any = None, **over: Any) -> Value:
    value = g.cast(input, dtype)
    if ord in (2, None):
        return g.op("sqrt", input=reduce(g, "sum", g.mul(value, value), **over))
    if ord == 0:
        return reduce(g, "sum", g.cast(g.binary("ne", value, 0), value.dtype), **over)
    size = g.op("abs", input=value)
    if op := {1: "sum", math.inf: "amax", -math.inf: "amin"}.get(ord):
        return reduce(g, op, size, **over)
    return g.binary("pow", reduce(g, "sum", g.binary("pow", size, ord), **over), 1 / ord)


rule("frobenius_norm")(lambda g, input, **over: vector_norm(g, input, 2, **over))


@rule("logsumexp")
def logsumexp(g: Emitter, input: Value, dim: Any, keepdim: bool) -> Value:
    value = g.real(input)
    peak = reduce(g, "amax", value, dim, True)
    peak = g.where(g.op("isinf", input=peak), 0, peak)
    total = reduce(g, "sum", g.op("exp", input=g.sub(value, peak)), dim, keepdim)
    return g.add(g.op("log", input=total), peak if keepdim else g.reshape(peak, g.sizes(total)))
