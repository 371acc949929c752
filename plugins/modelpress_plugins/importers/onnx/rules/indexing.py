"""Slices, gathers and scatters. ONNX counts a negative index from the end."""

import math
from typing import Any

import torch

from modelpress.api import Value, ops_tagged, values_in
from modelpress_plugins.importers.onnx.emitter import Emitter, Number, Tensor, is_known, numbers_of
from modelpress_plugins.importers.onnx.rules.shapes import by_axis
from modelpress_plugins.importers.onnx.rules.table import rule

_ENDLESS = 2**31 - 1
"""From here on, a bound means the axis's end."""

_REDUCTIONS = {"mul": "prod", "max": "amax", "min": "amin"}
_KEEP_THE_SIGN = ("add", "mul", "cumsum", "to", "index_select", "gather", "where", "minimum")

rule("NonZero")(lambda g, x: (x if x.rank else x.reshape([1])).nonzero().transpose(0, 1))


@rule("Slice")
def slices(
    g: Emitter, x: Tensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None
) -> Any:
    starts, ends = numbers_of(starts), numbers_of(ends)
    axes, steps = numbers_of(axes) or range(len(starts)), numbers_of(steps) or [1] * len(starts)
    if not is_known(*axes):
        ends = [g.compute("max", g.compute("min", end, _ENDLESS), -_ENDLESS) for end in ends]
        defaults = (starts, 0), (ends, _ENDLESS), (steps, 1)
        starts, ends, steps = (by_axis(g, x.rank, axes, *pair) for pair in defaults)
        axes = range(x.rank)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        x = _slice(g, x, axis % x.rank, start, end, step)
    return x


def _slice(g: Emitter, x: Tensor, axis: int, start: Number, end: Number, step: Number) -> Tensor:
    is_endless = is_known(end) and end >= _ENDLESS
    if is_known(step) and step > 0:
        return x.slice(axis, start, None if is_endless else end, step)
    if is_known(step) and start == -1:
        end = None if is_endless or (is_known(end) and end <= -_ENDLESS) else -1 - end
        return x.flip([axis]).slice(axis, 0, end, -step)
    size, backward = x.shape[axis], g.compute("lt", step, 0)

    def clamped(bound: Number, lowest: Number) -> Number:
        bound = bound + size * g.compute("lt", bound, 0)
        return g.compute("min", g.compute("max", bound, lowest), size - backward)

    first = clamped(start, 0)
    last = g.pick(backward, -1, size) if is_endless else clamped(end, 0 - backward)
    count = g.compute("max", -((first - last) // step), 0)
    return x.index_select(axis, g.arange(count) * step + first)


def _from_start(index: Tensor, size: Number) -> Tensor:
    index = index.to(torch.int64)
    return index.lt(0).where(index + size, index)


@rule("Gather")
def gather(g: Emitter, x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    axis %= x.rank
    if indices.rank == 0 and (indices.data is not None or indices.numbers is not None):
        return x.select(axis, indices.item())
    if indices.data is not None and is_known(x.shape[axis]):
        indices = _from_start(indices, x.shape[axis])
        if x.data is not None:
            return x.index([None] * axis + [indices])
        is_whole = x.rank == 1 and math.prod(indices.shape) == x.shape[0]
        if is_whole and indices.tolist() == list(range(x.shape[0])):  # As `as_strided` is exported.
            return x.reshape(indices.shape)
    indices = indices.to(torch.int64)
    is_table = x.rank == 2 and x.is_float and not axis and x.value.data is not None
    if is_table and _counts_from_start(indices.value, set()):
        return x.embedding(indices)  # It refuses a negative index, and so does its build.
    return g.canonical("index_select", input=x, dim=axis, index=indices)


def _counts_from_start(index: Value, seen: set[Value]) -> bool:
    """Whether it cannot be negative, unless the model's inputs are."""
    node = index.producer
    if index in seen or index.dtype == "bool" or (node and node.op in ("size", "argmax", "argmin")):
        return True
    seen.add(index)
    if node is None:
        is_input = any(index in user.block.graph.inputs for user in index.users if user.block)
        return is_input if index.data is None else bool((index.data >= 0).all())
    if node.op == "full":
        return bool(node["value"] >= 0)
    if node.op not in (*_KEEP_THE_SIGN, "arange", *ops_tagged("rearrangement")):
        return False
    names = ("start", "step") if node.op == "arange" else ("input", "other", "tensors", "src")
    return all(_counts_from_start(x, seen) for x in values_in([node.args.get(n) for n in names]))


@rule("GatherElements")
def gather_elements(g: Emitter, x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    return x.gather(axis, _from_start(indices, x.shape[axis]))


def _rows(g: Emitter, x: Tensor, indices: Tensor, batch_dims: int = 0) -> tuple[Tensor, Tensor]:
    """The tensor with its indexed axes joined into one, and the row that each tuple means."""
    depth, sizes = batch_dims + indices.shape[-1], x.shape
    coordinates = [g.arange(sizes[d]).along(d, indices.rank - 1) for d in range(batch_dims)]
    for dim in range(batch_dims, depth):
        coordinates.append(_from_start(indices.select(-1, dim - batch_dims), sizes[dim]))
    row = coordinates[0] if coordinates else g.full(indices.shape[:-1], 0, torch.int64)
    for size, coordinate in zip(sizes[1:], coordinates[1:], strict=False):
        row = row * size + coordinate
    return x.reshape([math.prod(sizes[:depth]), *sizes[depth:]]), row


@rule("GatherND")
def gather_nd(g: Emitter, x: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    rows, chosen = _rows(g, x, indices, batch_dims)
    return rows.index([chosen])


def _scatter(x: Tensor, axis: int, index: Tensor, updates: Tensor, reduction: str) -> Tensor:
    if reduction == "mean":
        ones = (x.g.full(like.shape, 1, torch.int64) for like in (x, updates))
        counts = _scatter(next(ones), axis, index, next(ones), "add")
        wide = torch.float64 if x.is_float else torch.int64
        total = _scatter(x.to(wide), axis, index, updates.to(wide), "add")
        return (total / counts if x.is_float else total.floor_divide(counts)).to(x.dtype)
    if reduction in ("none", "add"):
        return x.g.op(
            "scatter_add" if reduction == "add" else "scatter.src", x, axis, index, updates
        )
    return x.g.op("scatter_reduce.two", x, axis, index, updates, _REDUCTIONS[reduction])


@rule("ScatterElements", "Scatter")
def scatter_elements(
    g: Emitter, x: Tensor, indices: Tensor, updates: Tensor, axis: int = 0, reduction: str = "none"
) -> Tensor:
    return _scatter(x, axis % x.rank, _from_start(indices, x.shape[axis]), updates, reduction)


@rule("ScatterND")
def scatter_nd(
    g: Emitter, x: Tensor, indices: Tensor, updates: Tensor, reduction: str = "none"
) -> Tensor:
    rows, chosen = _rows(g, x, indices)
    updates = updates.reshape([math.prod(chosen.shape), *rows.shape[1:]])
    index = chosen.reshape([updates.shape[0], *[1] * (rows.rank - 1)]).expand(updates.shape)
    return _scatter(rows, 0, index, updates, reduction).reshape(x.shape)


@rule("Compress")
def compress(g: Emitter, x: Tensor, condition: Tensor, axis: int | None = None) -> Tensor:
    x = x.reshape([-1]) if axis is None else x
    return x.index_select(axis or 0, condition.nonzero().select(1, 0))


@rule("TopK")
def top_k(
    g: Emitter, x: Tensor, k: Any, axis: int = -1, largest: int = 1, sorted: int = 1
) -> list[Tensor]:
    return list(x.topk(k.item() if isinstance(k, Tensor) else k, axis, bool(largest)))


@rule("ReverseSequence")
def reverse_sequence(
    g: Emitter, x: Tensor, lengths: Tensor, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    time = g.arange(x.shape[time_axis]).along(time_axis, x.rank)
    lengths = lengths.to(torch.int64).along(batch_axis, x.rank)
    return x.gather(time_axis, time.lt(lengths).where(lengths - 1 - time, time).expand(x.shape))
