"""Reductions and running totals. Unlike in ATen, the result has the input's type."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from modelpress_plugins.importers.onnx.emitter import Emitter, Tensor, is_known, numbers_of
from modelpress_plugins.importers.onnx.rules.elementwise import div
from modelpress_plugins.importers.onnx.rules.shapes import by_axis, padded, squeeze
from modelpress_plugins.importers.onnx.rules.table import rule

Reduce = Callable[[str, Tensor], Tensor]
"""Applies an ATen reduction over the node's axes."""


def _mean(reduce: Reduce, x: Tensor) -> Tensor:
    if x.is_float:
        return reduce("mean", x)
    return div(x.g, reduce("sum", x), reduce("sum", x.g.full(x.shape, 1, x.dtype)))


def _real(x: Tensor) -> Tensor:
    return x if x.is_float else x.to(torch.float64)


_FORMULAS: dict[str, Callable[[Reduce, Tensor], Tensor]] = {
    "ReduceSum": lambda reduce, x: reduce("sum", x),
    "ReduceProd": lambda reduce, x: reduce("prod", x),
    "ReduceMax": lambda reduce, x: reduce("amax", x),
    "ReduceMin": lambda reduce, x: reduce("amin", x),
    "ReduceMean": _mean,
    "ReduceL1": lambda reduce, x: reduce("sum", x.abs()),
    "ReduceL2": lambda reduce, x: _real(reduce("sum", x * x)).sqrt(),
    "ReduceSumSquare": lambda reduce, x: reduce("sum", x * x),
    "ReduceLogSum": lambda reduce, x: _real(reduce("sum", x)).log(),
    "ReduceLogSumExp": lambda reduce, x: reduce("logsumexp", _real(x)),
}


def lowest(dtype: torch.dtype) -> Any:
    return -math.inf if dtype.is_floating_point else dtype != torch.bool and torch.iinfo(dtype).min


def _of_nothing(op: str, dtype: torch.dtype) -> Any:
    if op != "amin":
        return {"sum": 0, "prod": 1, "mean": math.nan}.get(op, lowest(dtype))
    return math.inf if dtype.is_floating_point else dtype == torch.bool or torch.iinfo(dtype).max


def _over(g: Emitter, dims: list[int], keepdim: bool, op: str, x: Tensor) -> Tensor:
    if any(x.shape[dim] == 0 for dim in dims):
        sizes = [1 if d in dims else n for d, n in enumerate(x.shape) if keepdim or d not in dims]
        return g.full(sizes, _of_nothing(op, x.dtype), x.dtype)
    if op != "prod" and dims:
        return g.op(op, x, dims, keepdim)
    for dim in reversed(dims):
        x = x.prod(dim, keepdim)
    return x


def _over_chosen(g: Emitter, is_chosen: list[Any], op: str, x: Tensor) -> Tensor:
    """Each axis gets a branch, since the axes are known only at run time."""
    for dim, flag in enumerate(is_chosen):
        reduced = functools.partial(lambda x, dim: _over(g, [dim], True, op, x).to(x.dtype), x, dim)
        x = g.branch(g.compute("eq", flag, 1), reduced, lambda x=x: x)
    return x


def reduction(
    g: Emitter,
    x: Tensor,
    axes: Any = None,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
    *,
    formula: Callable[[Reduce, Tensor], Tensor],
) -> Tensor:
    dtype, x = x.dtype, x.widened()
    axes = numbers_of(axes) or list(range(0 if noop_with_empty_axes else x.rank))
    if is_known(*axes):
        dims = sorted({axis % x.rank for axis in axes})
        return formula(functools.partial(_over, g, dims, bool(keepdims)), x).to(dtype)
    is_chosen = by_axis(g, x.rank, axes, [1] * len(axes), 0)
    result = formula(functools.partial(_over_chosen, g, is_chosen), x).to(dtype)
    return result if keepdims else squeeze(g, result, axes)


for _name, _formula in _FORMULAS.items():
    rule(_name, formula=_formula)(reduction)


@rule("ArgMax", op="argmax")
@rule("ArgMin", op="argmin")
def position(
    g: Emitter, x: Tensor, axis: int = 0, keepdims: int = 1, select_last_index: int = 0, *, op: str
) -> Tensor:
    if not select_last_index:
        return g.op(op, x, axis, bool(keepdims))
    return g.tensor(x.shape[axis] - 1) - g.op(op, x.flip([axis]), axis, bool(keepdims))


@rule("CumSum", op="cumsum")
@rule("CumProd", op="cumprod")
def running_total(
    g: Emitter, x: Tensor, axis: Tensor, exclusive: int = 0, reverse: int = 0, *, op: str
) -> Tensor:
    def along(dim: int) -> Tensor:
        terms = x.flip([dim]) if reverse else x
        if exclusive:
            rest = [0] * (x.rank - 1 - dim)
            terms = padded(terms, [1, *rest], [-1, *rest], int(op == "cumprod"))
        totals = g.op(op, terms, dim).to(x.dtype)
        return totals.flip([dim]) if reverse else totals

    return g.choose(axis.item(), x.rank, along)
