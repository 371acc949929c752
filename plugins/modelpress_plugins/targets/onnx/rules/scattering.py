"""Writing to places that the data chooses, several of which may be the same."""

from typing import Any

from modelpress.api import Node, Value
from modelpress_plugins.targets.onnx.emitter import Emitter, Rule, Tensor
from modelpress_plugins.targets.onnx.fallback import fallback
from modelpress_plugins.targets.onnx.rules.dtypes import is_float, narrowed, wide_dtype, widened

_REDUCTIONS = {
    **dict.fromkeys(("sum", "add", "mean"), ("add", 16)),
    **dict.fromkeys(("prod", "multiply"), ("mul", 16)),
    "amax": ("max", 18),
    "amin": ("min", 18),
}
"""By torch's name: ONNX's, and the first opset that has it."""


def _combine(onnx: Emitter, how: str, x: Tensor, index: Tensor, src: Tensor, dim: int) -> Tensor:
    reduction, opset = _REDUCTIONS[how]
    onnx.require_opset(opset)
    return onnx.ScatterElements(x, index, src, axis=dim, reduction=reduction)


def _filled(onnx: Emitter, shape: Any, number: Any, dtype: str) -> Tensor:
    fill = onnx.cast(number, dtype) if isinstance(number, Value) else onnx.constant(number, dtype)
    return onnx.Expand(fill, shape)


def _write(onnx: Emitter, node: Node, how: str | None, index: Tensor, src: Tensor) -> Tensor:
    """`src` has the shape of `index`, and the result's widened dtype."""
    value = node["self"]
    x, dim, dtype = widened(onnx, value), node["dim"] % value.rank, wide_dtype(value)
    if how is None:
        return narrowed(onnx, onnx.ScatterElements(x, index, src, axis=dim), value)
    includes_self = node.args.get("include_self", True)
    if not includes_self:
        # Any one of a place's new values is as good a start for their maximum as minus infinity.
        neutral = _filled(onnx, onnx.Shape(index), how == "prod", dtype)
        x = onnx.ScatterElements(x, index, src if how in ("amax", "amin") else neutral, axis=dim)
    result = _combine(onnx, how, x, index, src, dim)
    if how == "mean":
        own = _filled(onnx, onnx.Shape(x), includes_self, dtype)
        counts = _combine(onnx, "sum", own, index, _filled(onnx, onnx.Shape(index), 1, dtype), dim)
        counts = onnx.Max(counts, onnx.constant(1, dtype))
        if not is_float(value):  # Torch rounds down, and ONNX towards zero.
            result = onnx.Sub(result, onnx.Mod(result, counts))
        result = onnx.Div(result, counts)
    return narrowed(onnx, result, value)


def scatter(onnx: Emitter, node: Node) -> Any:
    """Torch lets `src` be larger than the index, and ONNX does not."""
    index, src = node["index"], node.args.get("src")
    if not all(value.rank for value in (node["self"], index, src or index)):
        return fallback(onnx, node)
    if src is None:
        new = _filled(onnx, onnx.Shape(index), node["value"], wide_dtype(node.output))
    elif src.shape == index.shape and None not in src.shape:
        new = widened(onnx, src)
    else:
        new = onnx.Slice(widened(onnx, src), [0] * src.rank, onnx.Shape(index))
    how = "sum" if node.op == "aten::scatter_add" else node.args.get("reduce")
    return _write(onnx, node, how, index, new)


def scatter_slices(onnx: Emitter, node: Node) -> Any:
    """`index_add` and its like, whose index names whole slices."""
    x, src = node["self"], node.args.get("source")
    if not x.rank or (src is not None and src.rank != x.rank):
        return fallback(onnx, node)
    dim, dtype = node["dim"] % x.rank, wide_dtype(x)
    along = onnx.Reshape(node["index"], [-1 if axis == dim else 1 for axis in range(x.rank)])
    index = onnx.Expand(along, [1 if axis == dim else onnx.size(x, axis) for axis in range(x.rank)])
    if src is None:
        new = _filled(onnx, onnx.Shape(index), node["value"], dtype)
    else:
        new = widened(onnx, src)
    if (alpha := node.args.get("alpha", 1)) != 1:
        new = onnx.Mul(new, _filled(onnx, [1], alpha, dtype))
    how = "sum" if node.op == "aten::index_add" else node.args.get("reduce")
    return _write(onnx, node, how, index, new)


def bincount(onnx: Emitter, node: Node) -> Tensor:
    bins, weights, dtype = onnx.cast(node["self"], "int64"), node["weights"], node.output.dtype
    least = onnx.Concat([node["minlength"]], onnx.Add(bins, 1), axis=0)
    zeros = _filled(onnx, onnx.reduce("ReduceMax", least, [0], True), 0, dtype)
    added = onnx.cast(weights, dtype) if weights else _filled(onnx, onnx.Shape(bins), 1, dtype)
    return _combine(onnx, "sum", zeros, bins, added, 0)


def _repeated_positions(onnx: Emitter, counts: Tensor) -> Tensor:
    """0, 1, 2 and so on, each as often as its count: how many runs have ended by each place."""
    total = onnx.reduce("ReduceSum", counts, [0], True)
    zeros = _filled(onnx, onnx.Add(total, 1), 0, "int64")
    ones = _filled(onnx, onnx.Shape(counts), 1, "int64")
    ended = _combine(onnx, "sum", zeros, onnx.CumSum(counts, 0), ones, 0)
    return onnx.Slice(onnx.CumSum(ended, 0), [0], total)


def repeat_interleave(onnx: Emitter, node: Node) -> Tensor:
    counts = onnx.cast(node["repeats"], "int64")
    if "self" not in node.args:
        return onnx.cast(_repeated_positions(onnx, counts), node.output.dtype)
    x, dim = node["self"], node["dim"]
    if dim is None:
        x, dim = onnx.Reshape(x, [-1]), 0
    counts = onnx.Expand(counts, onnx.Gather(onnx.Shape(x), [dim]))
    return onnx.Gather(x, _repeated_positions(onnx, counts), axis=dim)


_BY_ELEMENT = ("scatter.src", "scatter.value", "scatter.reduce", "scatter.value_reduce")
_BY_SLICE = ("add", "reduce", "copy", "fill.int_Scalar", "fill.int_Tensor")

RULES: dict[str, Rule] = {
    **{f"aten::{op}": scatter for op in (*_BY_ELEMENT, "scatter_add", "scatter_reduce.two")},
    **{f"aten::index_{op}": scatter_slices for op in _BY_SLICE},
    **{f"aten::repeat_interleave.{form}": repeat_interleave for form in ("Tensor", "self_Tensor")},
    "aten::bincount": bincount,
}
