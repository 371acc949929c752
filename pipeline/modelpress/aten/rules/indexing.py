"""Slices, gathers and advanced indexing, read and written."""

import functools
import math
from typing import Any

from modelpress.aten.emitting.emitter import Emitter, Operand, axis
from modelpress.aten.emitting.scalars import Scalar, compute
from modelpress.aten.errors import NoRule
from modelpress.aten.rules.shape import broadcast_sizes, broadcast_tensors, cat, flatten, movedim
from modelpress.aten.rules.table import rule
from modelpress.ir.graph import Value

_ENDLESS = 2**62


def _bounds(g: Emitter, input: Value, dim: int, start: Any, end: Any, step: Any) -> dict[str, Any]:
    """One spelling for each slice, whichever importer saw it."""
    dim, start = axis(dim, input.rank), 0 if start is None else start
    size = input.shape[dim]
    if isinstance(end, int) and end >= _ENDLESS:
        end = None
    if isinstance(size, int) and isinstance(start, int) and isinstance(end, int | None):
        start, end, _ = slice(start, end).indices(size)
        end = None if end == size else max(start, end)
    return {"dim": dim, "start": start, "end": end, "step": step}


@rule("slice.Tensor", "slice_copy")
def slice_tensor(g: Emitter, input: Value, dim: int, start: Any, end: Any, step: Any) -> Value:
    bounds = _bounds(g, input, dim, start, end, step)
    whole = (bounds["start"], bounds["end"], step) == (0, None, 1)
    return input if whole else g.op("slice", input=input, **bounds)


@rule("slice_scatter")
def slice_scatter(
    g: Emitter, input: Value, src: Value, dim: int, start: Any, end: Any, step: Any
) -> Value:
    bounds = _bounds(g, input, dim, start, end, step)
    return g.op("slice_scatter", input=input, src=g.cast(src, input.dtype), **bounds)


@rule("select_scatter")
def select_scatter(g: Emitter, input: Value, src: Value, dim: int, index: Any) -> Value:
    start, src = index % g.size(input, dim), g.unsqueeze(src, axis(dim, input.rank))
    return slice_scatter(g, input, src, dim, start, start + 1, 1)


@rule("narrow", "narrow_copy", takes_numbers=True)
def narrow(g: Emitter, input: Value, dim: int, start: Any, length: Any) -> Value:
    start = g.item(start)
    if isinstance(start, Scalar) or start < 0:
        start += g.size(input, dim) * compute("lt", start, 0)
    return slice_tensor(g, input, dim, start, start + length, 1)


@rule("select.int", "select_copy")
def select(g: Emitter, input: Value, dim: int, index: Any) -> Value:
    size = input.shape[axis(dim, input.rank)]
    wraps = isinstance(size, int) and isinstance(index, int) and index < 0
    return g.select(input, dim, index + size if wraps else index)


@rule("diff")
def diff(
    g: Emitter, input: Value, n: int, dim: int, prepend: Value | None, append: Value | None
) -> Value:
    value = cat(g, [x for x in (prepend, input, append) if x is not None], dim) if n else input
    for _ in range(n):
        later, earlier = g.slice(value, dim, 1, None), g.slice(value, dim, 0, -1)
        value = g.binary("ne" if value.dtype == "bool" else "sub", later, earlier)
    return value


@rule("index_select")
def index_select(g: Emitter, input: Value, dim: int, index: Value) -> Value:
    if input.rank == 0:
        return input
    return _take(g, input, axis(dim, input.rank), g.with_rank(index, 1))


def _take(g: Emitter, input: Value, dim: int, index: Value) -> Value:
    return g.op("index_select", input=input, dim=dim, index=g.cast(index, "int64"))


@rule("gather")
def gather(g: Emitter, input: Value, dim: int, index: Value) -> Value:
    if not input.rank or not index.rank:
        raise NoRule("an operand has no axes")
    return g.op("gather", input=input, dim=axis(dim, input.rank), index=g.cast(index, "int64"))


@rule("one_hot")
def one_hot(g: Emitter, input: Value, num_classes: Any) -> Value:
    if num_classes == -1:
        raise NoRule("the number of classes depends on the data")
    return g.cast(g.binary("eq", g.unsqueeze(input, -1), g.arange(0, num_classes)), "int64")


@rule("nonzero", "argwhere")
def nonzero(g: Emitter, input: Value) -> Value:
    result = g.op("nonzero", input=input)
    data = g.known(result)
    return result if data is None else g.graph.constant(data, "nonzero")


@rule("masked_select")
def masked_select(g: Emitter, input: Value, mask: Value) -> Value:
    input, mask = broadcast_tensors(g, [input, mask])
    return index(g, g.reshape(input, [-1]), [g.reshape(mask, [-1])])


@rule("unfold")
def unfold(g: Emitter, input: Value, dimension: int, size: Any, step: Any) -> Value:
    dim = axis(dimension, input.rank)
    starts = g.arange(0, g.size(input, dim) - size + 1, step)
    windows = _take(g, input, dim, g.add(g.unsqueeze(starts, 1), g.arange(0, size)))
    return movedim(g, windows, dim + 1, -1)


def _is_mask(index: Value | None) -> bool:
    return index is not None and index.dtype in ("bool", "uint8")


def _by_axis(g: Emitter, indices: list[Value | None]) -> dict[int, Value]:
    """Integer indices by axis. A mask stands for the coordinates of its true elements."""
    flat: list[Value | None] = []
    for item in indices:
        if item is None or not _is_mask(item):
            flat.append(item)
        elif item.rank == 0:
            raise NoRule("a mask has no axes")
        else:
            found = nonzero(g, item)
            flat += [g.select(found, 1, dim) for dim in range(item.rank)]
    return {dim: g.cast(item, "int64") for dim, item in enumerate(flat) if item is not None}


@rule("index.Tensor", "index.Tensor_hacked_twin", "_unsafe_index")
def index(g: Emitter, input: Value, indices: list[Value | None]) -> Value:
    """Join the indexed axes into one, and pick from it by one combined index."""
    chosen = _by_axis(g, indices)
    dims = list(chosen)
    if len(dims) < 2:
        return _take(g, input, dims[0], chosen[dims[0]]) if dims else input
    terms = []
    for place, dim in enumerate(dims):
        stride = math.prod(g.size(input, later) for later in dims[place + 1 :])
        wrapped = g.binary("remainder", chosen[dim], g.size(input, dim))
        terms.append(wrapped if stride == 1 else g.mul(wrapped, stride))
    combined = functools.reduce(g.add, terms)
    # Axes that are not neighbours put the picked elements first.
    first = dims[0] if dims[-1] - dims[0] == len(dims) - 1 else 0
    together = movedim(g, input, dims, list(range(first, first + len(dims))))
    return _take(g, flatten(g, together, first, first + len(dims) - 1), first, combined)


@rule("index_put", "_index_put_impl", "_unsafe_index_put", takes_numbers=True)
def index_put(
    g: Emitter, input: Value, indices: list[Any], values: Operand, accumulate: bool
) -> Value:
    new = g.tensor(values, input.dtype)
    indices = [None if item is None else g.tensor(item) for item in indices]
    given = [(dim, item) for dim, item in enumerate(indices) if item is not None]
    if len(given) == 1 and _is_mask(given[0][1]):
        dim, mask = given[0]
        trailing = input.rank - dim - mask.rank
        if all(size == 1 for size in new.shape[: max(new.rank - trailing, 0)]):
            # Every chosen place gets the same value, so their number does not matter.
            new = g.with_rank(new, min(new.rank, trailing))
            for _ in range(trailing):
                mask = g.unsqueeze(mask, -1)
            return g.where(mask, g.add(input, new) if accumulate else new, input)
    # Indexing the elements' positions shows where each new value belongs.
    places = index(g, g.reshape(g.arange(0, g.numel(input)), g.sizes(input)), indices)
    new = g.expand(g.with_rank(new, places.rank), g.sizes(places))
    flat = {"self": input, "index": places, "src": new}
    flat = {name: g.reshape(value, [-1]) for name, value in flat.items()}
    result = g.op("aten::scatter_add" if accumulate else "aten::scatter.src", dim=0, **flat)
    return g.reshape(result, g.sizes(input))


@rule("take_along_dim")
def take_along_dim(g: Emitter, input: Value, indices: Value, dim: int | None) -> Value:
    if dim is None:
        return _take(g, g.reshape(input, [-1]), 0, g.reshape(indices, [-1]))
    dim = axis(dim, input.rank)
    sizes = broadcast_sizes(g, [g.slice(value, dim, 0, 1) for value in (input, indices)])
    source, places = (
        g.expand(value, [*sizes[:dim], g.size(value, dim), *sizes[dim + 1 :]])
        for value in (input, indices)
    )
    return gather(g, source, dim, g.binary("remainder", places, g.size(input, dim)))


@rule("diagonal")
def diagonal(g: Emitter, input: Value, offset: int, dim1: int, dim2: int) -> Value:
    plane = movedim(g, input, [dim1, dim2], [-2, -1])
    rows, columns = g.sizes(plane)[-2:]
    top, left = compute("maximum", -offset, 0), compute("maximum", offset, 0)
    count = compute("maximum", compute("minimum", rows - top, columns - left), 0)
    places = g.add(g.mul(g.arange(0, count), columns + 1), top * columns + left)
    return _take(g, flatten(g, plane, -2, -1), input.rank - 2, places)


@rule("fill_diagonal_")
def fill_diagonal(g: Emitter, input: Value, fill_value: Any) -> Value:
    if input.rank != 2:
        raise NoRule("it is no matrix")
    rows, columns = (g.arange(0, size) for size in g.sizes(input))
    on_it = g.binary("eq", g.unsqueeze(rows, 1), columns)
    return g.where(on_it, g.tensor(fill_value, input.dtype), input)


@rule("triu", comparison="ge")
@rule("tril", comparison="le")
def triangle(g: Emitter, input: Value, diagonal: Any, comparison: str) -> Value:
    rows, columns = (g.arange(0, g.size(input, dim)) for dim in (-2, -1))
    kept = g.binary(comparison, g.sub(columns, g.unsqueeze(rows, 1)), diagonal)
    if input.dtype == "bool":
        return g.binary("logical_and", kept, input)
    return g.where(kept, input, 0)
