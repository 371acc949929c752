"""Reductions, and the statistics and norms that are made of them."""

import math
from typing import Any

from modelpress.aten.emitting.emitter import Emitter, axis, is_float
from modelpress.aten.emitting.scalars import compute
from modelpress.aten.rules.arithmetic import logical_not
from modelpress.aten.rules.table import rule
from modelpress.ir.graph import Value


def _axes(dim: Any, rank: int) -> list[int]:
    """None and an empty list both mean every axis."""
    dims = dim if isinstance(dim, list) else [] if dim is None else [dim]
    return sorted(axis(item, rank) for item in dims) if dims and rank else list(range(rank))


def reduce(g: Emitter, op: str, input: Value, dim: Any = None, keepdim: bool = False) -> Value:
    if input.rank == 0:
        return input
    if input.dtype == "bool":
        return g.cast(reduce(g, op, g.cast(input, "int32"), dim, keepdim), "bool")
    return g.op(op, input=input, dims=_axes(dim, input.rank), keepdim=bool(keepdim))


def _accumulator(g: Emitter, input: Value, dtype: str | None) -> Value:
    return g.cast(input, dtype or (input.dtype if is_float(input.dtype) else "int64"))


def _accumulating(op: str) -> Any:
    def lower(
        g: Emitter, input: Value, dim: Any = None, keepdim: bool = False, dtype: str | None = None
    ) -> Value:
        return reduce(g, op, _accumulator(g, input, dtype), dim, keepdim)

    return lower


for _op in ("sum", "mean", "prod"):
    rule(_op)(_accumulating(_op))


def _register_extreme(name: str) -> None:
    @rule(f"a{name}", f"{name}.default")
    def extreme(g: Emitter, input: Value, dim: Any = None, keepdim: bool = False) -> Value:
        return reduce(g, f"a{name}", input, dim, keepdim)

    @rule(f"arg{name}")
    def position(g: Emitter, input: Value, dim: int | None, keepdim: bool) -> Value:
        value = g.cast(input, "int32") if input.dtype == "bool" else input
        if dim is not None and input.rank:
            return g.op(f"arg{name}", input=value, dim=axis(dim, input.rank), keepdim=keepdim)
        result = g.op(f"arg{name}", input=g.reshape(value, [-1]), dim=0, keepdim=False)
        return g.with_rank(result, input.rank if keepdim else 0)

    @rule(f"{name}.dim")
    def both(g: Emitter, input: Value, dim: int, keepdim: bool) -> tuple[Value, Value]:
        return extreme(g, input, dim, keepdim), position(g, input, dim, keepdim)


_register_extreme("max")
_register_extreme("min")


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


@rule("topk")
def topk(g: Emitter, input: Value, k: Any, dim: int, largest: bool) -> tuple[Value, ...]:
    return tuple(g.ops("topk", input=input, k=k, dim=axis(dim, input.rank), largest=largest))


def _statistic(root: bool, with_mean: bool) -> Any:
    def lower(
        g: Emitter,
        input: Value,
        dim: Any = None,
        keepdim: bool = False,
        unbiased: bool = True,
        correction: Any = None,
    ) -> Any:
        centred = g.sub(input, reduce(g, "mean", input, dim, True))
        result = reduce(g, "mean", g.mul(centred, centred), dim, keepdim)
        correction = int(unbiased) if correction is None else correction
        if correction != 0:
            count = math.prod(g.size(input, item) for item in _axes(dim, input.rank))
            freedom = compute("maximum", count - correction, 0)
            result = g.mul(result, math.inf if freedom == 0 else count / freedom)
        result = g.op("sqrt", input=result) if root else result
        return (result, reduce(g, "mean", input, dim, keepdim)) if with_mean else result

    return lower


for _op in ("var", "std", "var_mean", "std_mean"):
    rule(_op)(_statistic(root=_op.startswith("std"), with_mean=_op.endswith("mean")))


@rule("linalg_vector_norm")
def vector_norm(
    g: Emitter, input: Value, ord: Any, dim: Any, keepdim: bool, dtype: str | None = None
) -> Value:
    value = g.cast(input, dtype)
    if ord == 2:
        return g.op("sqrt", input=reduce(g, "sum", g.mul(value, value), dim, keepdim))
    if ord == 0:
        return reduce(g, "sum", g.cast(g.binary("ne", value, 0), value.dtype), dim, keepdim)
    size = g.op("abs", input=value)
    if op := {1: "sum", math.inf: "amax", -math.inf: "amin"}.get(ord):
        return reduce(g, op, size, dim, keepdim)
    return g.binary("pow", reduce(g, "sum", g.binary("pow", size, ord), dim, keepdim), 1 / ord)


@rule("norm", "frobenius_norm")
def norm(
    g: Emitter,
    input: Value,
    p: Any = None,
    dim: Any = None,
    keepdim: bool = False,
    dtype: str | None = None,
) -> Value:
    return vector_norm(g, input, 2 if p is None else p, dim, keepdim, dtype)


@rule("logsumexp")
def logsumexp(g: Emitter, input: Value, dim: Any, keepdim: bool) -> Value:
    value = g.real(input)
    peak = reduce(g, "amax", value, dim, True)
    peak = g.where(g.op("isinf", input=peak), 0, peak)
    total = reduce(g, "sum", g.op("exp", input=g.sub(value, peak)), dim, keepdim)
    return g.add(g.op("log", input=total), peak if keepdim else g.reshape(peak, g.sizes(total)))
