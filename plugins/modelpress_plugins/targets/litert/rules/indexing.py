"""Reading and writing by position."""

from typing import Any

import numpy as np

from modelpress_plugins.targets.litert.layouts import replaced
from modelpress_plugins.targets.litert.movement import (
    cat,
    cumsum,
    expanded,
    looked_up,
    on_axis,
    positions,
    reduced,
    row,
    scalar,
    sliced,
    take,
)
from modelpress_plugins.targets.litert.network import Network, Refusal
from modelpress_plugins.targets.litert.operators import Operand
from modelpress_plugins.targets.litert.tensors import Size, Tensor, known, product, where

_LARGEST = 2**31 - 1
_SEGMENT_OPS = {"sum": "SUM", "mean": "SUM", "prod": "PROD", "amax": "MAX", "amin": "MIN"}
_JOINS = {"SUM": "ADD", "PROD": "MUL", "MAX": "MAXIMUM", "MIN": "MINIMUM"}


def _slice(
    net: Network, input: Tensor, dim: int, start: Size, end: Size | None, step: int
) -> Tensor:
    if isinstance(end, int) and end >= _LARGEST:
        end = None
    if input.shape[dim] is None:
        start, end = _within(input, dim, start) if start else 0, _within(input, dim, end)
    return sliced(input, dim, start, end, step)


def _within(x: Tensor, dim: int, bound: Any) -> Any:
    """XNNPACK does not clip a number to a size that changes."""
    if not isinstance(bound, int):
        return bound
    size = scalar(x.net, x.size(dim))
    return (size + max(bound, -_LARGEST)).clip(0, None) if bound < 0 else size.clip(None, bound)


def _slice_scatter(
    net: Network, input: Tensor, src: Tensor, dim: int, start: Size, end: Size | None, step: int
) -> Tensor:
    size = input.shape[dim]
    if size is not None and isinstance(start, int) and not isinstance(end, Tensor) and step == 1:
        span = range(size)[start:end]
        after = sliced(input, dim, span.start + len(span), None)
        return cat([sliced(input, dim, 0, span.start), src, after], dim)
    # Each position picks from the old elements or from the new ones behind them.
    old, length = positions(net, input.size(dim)), scalar(net, input.size(dim))
    first = scalar(net, start)
    first = where(first < 0, first + length, first).clip(0, None)
    new = (old - first) // step
    is_new = (old >= first).to("int32") * (new < src.size(dim)).to("int32")
    is_new = is_new * ((old - first) % step < 1).to("int32")
    return looked_up(cat([input, src], dim), dim, old + is_new * (new + length - old))


def _select(net: Network, input: Tensor, dim: int, index: Size) -> Tensor:
    if input.shape[dim] is None and index not in (0, -1):  # GATHER checks that it is inside.
        return take(input, dim, scalar(net, index))
    return row(input, dim, index).squeeze(dim)


def _embedding(net: Network, weight: Tensor, indices: Tensor) -> Tensor:
    """A quantized table stays int8 in memory, and only the rows that are looked up are widened."""
    table = weight.arranged()
    if table.data is None or table.steps is None or (table.steps != table.steps[:, :1]).any():
        return looked_up(weight, 0, indices)
    integers = np.rint(table.data / table.steps).astype(np.int8)
    stored = Tensor.of(net, Operand(table.name, "int8", table.shape, integers))
    steps = weight.constant(table.steps[:, :1])
    return looked_up(stored, 0, indices).to("float32") * looked_up(steps, 0, indices)


def _flat_positions(x: Tensor, dim: int, index: Tensor) -> Tensor:
    """Where each element of the index points in the flattened tensor, or -1 if outside its axis."""
    sizes, net = x.sizes(), x.net
    flat = index.to("int32") * product(sizes[dim + 1 :])
    for axis in range(x.rank):
        if axis != dim and index.shape[axis] != 1:
            offsets = positions(net, index.size(axis)) * product(sizes[axis + 1 :])
            flat = flat + on_axis(offsets, axis, x.rank)
    last = scalar(net, sizes[dim] - 1).to(index.dtype)
    return where(index.clip(0, last).through("EQUAL", index), flat, -1)


def _gather(net: Network, input: Tensor, dim: int, index: Tensor) -> Tensor:
    return looked_up(input.reshape(-1), 0, _flat_positions(input, dim, index))


def _nonzero(net: Network, input: Tensor) -> Tensor:
    found = net.op("WHERE", [input.to("bool").arranged()], (None, input.rank), "int64")
    return Tensor.of(net, found)


def _destinations(x: Tensor, dim: int, index: Tensor) -> Tensor:
    """Segment ops would skip an index outside its axis, so a GATHER refuses it first."""
    flat = _flat_positions(x, dim % x.rank, index).reshape(-1)
    return looked_up(positions(x.net, product(x.sizes())), 0, flat)


def _segments(kind: str, values: Tensor, places: Tensor, like: Tensor) -> Tensor:
    if values.dtype not in ("float32", "int32"):
        raise Refusal(f"it accumulates only float32 and int32, not {values.dtype}")
    count = product(like.sizes())
    inputs = [values.operand, places.operand, count]
    return Tensor.of(like.net, like.net.op(f"UNSORTED_SEGMENT_{kind}", inputs, [known(count)]))


def _cropped(src: Tensor, index: Tensor) -> Tensor:
    for axis in range(src.rank):
        src = sliced(src, axis, 0, index.size(axis))
    return src.reshape(-1)


def _scatter(net: Network, self: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """Of several writes to one place the last stays, as in ATen on the CPU."""
    places, count = _destinations(self, dim, index), product(self.sizes())
    latest = _segments("MAX", positions(net, places.size(0)) + count, places, self)
    choices = cat([self.reshape(-1), _cropped(src, index)], 0)
    return looked_up(choices, 0, latest.clip(positions(net, count), None)).reshape(*self.sizes())


def _scatter_reduce(
    net: Network,
    self: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor,
    reduce: str = "sum",
    include_self: bool = True,
) -> Tensor:
    places, old, kind = _destinations(self, dim, index), self.reshape(-1), _SEGMENT_OPS[reduce]
    new = _segments(kind, _cropped(src, index), places, self)
    counts = _segments("SUM", places * 0 + 1, places, self)
    if include_self:
        new = new.through(_JOINS[kind], old)
    if reduce == "mean":
        terms = (counts + int(include_self)).clip(1, None).to(new.dtype)
        new = new / terms if new.dtype == "float32" else new // terms
    return where(counts > 0, new, old).reshape(*self.sizes())


def _index_reduce(
    net: Network, self: Tensor, dim: int, index: Tensor, source: Tensor, **how: Any
) -> Tensor:
    spread = index.reshape(*replaced([1] * self.rank, dim % self.rank, -1))
    return _scatter_reduce(net, self, dim, expanded(spread, source.sizes()), source, **how)


def _index_add(
    net: Network, self: Tensor, dim: int, index: Tensor, source: Tensor, alpha: float = 1
) -> Tensor:
    return _index_reduce(net, self, dim, index, source * alpha)


def _masked_scatter(net: Network, self: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """The places that the mask leaves read a stand-in, since the source may be empty."""
    sizes = where(mask, self, self).sizes()
    chosen = expanded(mask.to("int32"), sizes).reshape(-1)
    choices = cat([source.constant([0]), source.reshape(-1)], 0)
    return where(mask, looked_up(choices, 0, cumsum(chosen, 0) * chosen).reshape(*sizes), self)


def _repeated_positions(net: Network, repeats: Tensor, output_size: Any = None) -> Tensor:
    """0, 1, 2 and so on, each as often as its count: how many runs have ended by each place."""
    counts = repeats.to("int32")
    total, ends = reduced("SUM", counts, [0], keepdim=False), cumsum(counts, 0)
    ended = _segments("SUM", counts * 0 + 1, ends, positions(net, total + 1))
    return sliced(cumsum(ended, 0), 0, 0, total)


def _repeat_interleave(
    net: Network, self: Tensor, repeats: Tensor, dim: int | None, output_size: Any
) -> Tensor:
    x = self.reshape(-1) if dim is None else self
    axis = (dim or 0) % x.rank
    return looked_up(x, axis, _repeated_positions(net, expanded(repeats, [x.size(axis)])))


RULES: dict[str, Any] = {
    "slice": _slice,
    "slice_scatter": _slice_scatter,
    "select": _select,
    "index_select": lambda net, input, dim, index: take(input, dim, index),
    "embedding": _embedding,
    "gather": _gather,
    "nonzero": _nonzero,
    "aten::scatter.src": _scatter,
    "aten::scatter_add": _scatter_reduce,
    "aten::scatter_reduce.two": _scatter_reduce,
    "aten::index_add": _index_add,
    "aten::masked_scatter": _masked_scatter,
    "aten::index_reduce": _index_reduce,
    "aten::repeat_interleave.Tensor": _repeated_positions,
    "aten::repeat_interleave.self_Tensor": _repeat_interleave,
}
