"""Slicing, joining, padding and reducing, in the order in which a tensor already lies."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from modelpress_plugins.targets.litert.layouts import fixed_count, in_order, replaced, without_axes
from modelpress_plugins.targets.litert.network import MOST_AXES, Network
from modelpress_plugins.targets.litert.operators import Operand
from modelpress_plugins.targets.litert.tensors import Size, Tensor, known, leading

_MOST_COPIED_ROWS = 8
"""A border up to this wide is joined from slices, which XNNPACK takes. A wider one is gathered."""
_MOST_PARTS = 5
"""That XNNPACK joins in one concatenation."""
_LARGEST_STORED = 4096
"""A larger repetition of a constant is made at run time."""


def scalar(net: Network, size: Size) -> Tensor:
    return size if isinstance(size, Tensor) else Tensor.of(net, net.constant(size, "int32"))


def positions(net: Network, count: Size) -> Tensor:
    """0, 1, ... as int32."""
    if isinstance(count, int):
        return Tensor.of(net, net.constant(np.arange(count), "int32"))
    return Tensor.of(net, net.op("RANGE", [0, count, 1], [None], "int32"))


def on_axis(vector: Tensor, axis: int, rank: int) -> Tensor:
    """The vector in a shape that broadcasts along one axis."""
    return vector.reshape(*replaced([1] * rank, axis, -1))


def along(x: Tensor, dim: int, apply: Callable[[Operand, int], Operand]) -> Tensor:
    """Apply an operator that changes one axis, merging the others if they are too many for it."""
    net, shape, axis = x.net, x.operand.shape, x.order.index(dim)
    if x.rank <= MOST_AXES or None in shape:
        return x.holding(apply(x.operand, axis))
    before, after = fixed_count(shape[:axis]), fixed_count(shape[axis + 1 :])
    result = apply(net.reshaped(x.operand, [before, shape[axis], after]), 1)
    return x.holding(net.reshaped(result, replaced(shape, axis, -1)))


def on_rows(x: Tensor, apply: Callable[[Operand], Operand]) -> Tensor:
    """The same for an operator that works on the innermost axis."""
    net, shape = x.net, x.operand.shape
    if x.rank <= MOST_AXES or None in shape:
        return x.holding(apply(x.operand))
    result = apply(net.reshaped(x.operand, [fixed_count(shape[:-1]), shape[-1]]))
    return x.holding(net.reshaped(result, [*shape[:-1], -1]))


def sliced(x: Tensor, dim: int, start: Size, end: Size | None, step: int = 1) -> Tensor:
    """As in Python, but a number must lie within a dynamic size."""
    size, length = x.shape[dim], None
    if isinstance(start, int) and not isinstance(end, Tensor):
        if (start, end, step) == (0, None, 1):
            return x
        if size is not None:
            span = range(size)[start:end:step]
            start, end, length = span.start, span.stop, len(span)
            if length == size:
                return x
            if x.operand.data is not None:
                at = x.order.index(dim)
                return x.holding(x.operand.rearranged(lambda array: array.take(span, at)))
            if not length:
                start = end = size  # XNNPACK reads an end of 0 as the end of the axis.
        elif (start < 0) == (end is None or end < 0):
            length = len(range(start, end or 0, step))

    def apply(operand: Operand, axis: int) -> Operand:
        rank, ends = len(operand.shape), replaced(operand.shape, axis, end)
        bounds = replaced([0] * rank, axis, start), [0 if n is None else n for n in ends]
        inputs = [operand, *bounds, replaced([1] * rank, axis, step)]
        endless = sum(1 << at for at, n in enumerate(ends) if n is None)
        shape = replaced(operand.shape, axis, length)
        return x.net.op("STRIDED_SLICE", inputs, shape, endMask=endless)

    return along(x, dim, apply)


def row(x: Tensor, dim: int, index: Size) -> Tensor:
    """One position of an axis, which stays. A negative one counts from the end."""
    if isinstance(index, int):
        return sliced(x, dim, index, index + 1 or None)
    return take(x, dim, index.reshape(1))


def cat(tensors: Sequence[Tensor], dim: int) -> Tensor:
    tensors = [x for x in tensors if x.shape[dim] != 0] or tensors[:1]
    first = leading(tensors)
    if len(tensors) == 1:
        return first
    if len(tensors) > _MOST_PARTS:
        size = -(-len(tensors) // _MOST_PARTS)
        aligned = [first.holding(x.arranged(first.order)) for x in tensors]
        return cat([cat(aligned[at : at + size], dim) for at in range(0, len(tensors), size)], dim)
    parts, axis = [x.arranged(first.order) for x in tensors], first.order.index(dim)
    columns = list(zip(*(part.shape for part in parts), strict=True))
    shape = [next((size for size in sizes if size is not None), None) for sizes in columns]
    shape[axis] = None if None in columns[axis] else sum(columns[axis])
    if first.rank > MOST_AXES and None not in shape:
        parts = [first.net.reshaped(x, [fixed_count(x.shape[:axis]), -1]) for x in parts]
        merged = cat([Tensor.of(first.net, part) for part in parts], 1)
        return first.holding(first.net.reshaped(merged.arranged(), shape))
    return first.holding(first.net.op("CONCATENATION", parts, shape, axis=axis))


def take(x: Tensor, dim: int, index: Tensor) -> Tensor:
    """As `numpy.take`. Negative indices count from the end."""
    size = scalar(x.net, x.size(dim)).to(index.dtype)
    return looked_up(x, dim, index + (index < 0).to(index.dtype) * size)


def looked_up(x: Tensor, dim: int, index: Tensor) -> Tensor:
    """The same for indices that are not negative. LiteRT refuses those outside the axis."""
    axis, added = x.order.index(dim), index.rank - 1
    if index.data is not None:
        index = index.to("int32")
    shape = replaced(x.operand.shape, axis, *index.operand.shape)
    order = [other + added * (other > dim) for other in x.order]
    result = x.net.op("GATHER", [x.operand, index.operand], shape, axis=axis)
    return Tensor(x.net, result, replaced(order, axis, *(dim + at for at in index.order)))


def flipped(x: Tensor, dim: int) -> Tensor:
    def apply(operand: Operand, axis: int) -> Operand:
        if operand.data is not None:
            return operand.rearranged(lambda array: np.flip(array, axis))
        return x.net.op("REVERSE_V2", [operand, [axis]], operand.shape)

    return x if x.shape[dim] == 1 else along(x, dim, apply)


def expanded(x: Tensor, sizes: Sequence[Size]) -> Tensor:
    x, shape = x.with_rank(len(sizes)), tuple(map(known, sizes))
    if None not in shape:
        if shape == x.shape:
            return x
        if x.data is not None and fixed_count(shape) <= _LARGEST_STORED:
            return x.constant(np.broadcast_to(x.data, tuple(map(int, np.array(shape)))))
    ones = [new if old != new else 1 for old, new in zip(x.shape, shape, strict=True)]
    is_small = None not in shape and fixed_count(tuple(ones)) <= _LARGEST_STORED
    if is_small and x.dtype == "float32" and x.data is None:
        return x * x.constant(np.ones(np.array(ones)))  # XNNPACK has no BROADCAST_TO.
    inputs = [x.operand, in_order(sizes, x.order)]
    return x.holding(x.net.op("BROADCAST_TO", inputs, in_order(shape, x.order)))


def padded(x: Tensor, sides: Sequence[Sequence[Size]], value: Any = 0) -> Tensor:
    """`sides` has what to add before and after each of the last axes."""
    pairs = in_order([(0, 0)] * (x.rank - len(sides)) + list(map(tuple, sides)), x.order)
    changed = [axis for axis, pair in enumerate(pairs) if pair != (0, 0)]
    if not changed:
        return x
    if x.dtype == "bool":
        return padded(x.to("int32"), sides, int(bool(value))).to("bool")
    if x.rank <= MOST_AXES:
        return x.holding(_pad(x.net, x.operand, pairs, value))
    for at in changed:

        def apply(operand: Operand, axis: int, at: int = at, net: Network = x.net) -> Operand:
            return _pad(
                net, operand, replaced([(0, 0)] * len(operand.shape), axis, pairs[at]), value
            )

        x = along(x, x.order[at], apply)
    return x


def _pad(net: Network, x: Operand, pairs: Sequence[Any], value: Any) -> Operand:
    terms = [(size, *map(known, pair)) for size, pair in zip(x.shape, pairs, strict=True)]
    shape = tuple(None if None in sizes else sum(filter(None, sizes)) for sizes in terms)
    if x.data is not None and None not in shape:
        steps = None if x.steps is None or value else np.pad(x.steps, pairs, "edge")
        return Operand(x.name, x.dtype, shape, np.pad(x.data, pairs, constant_values=value), steps)
    if not value:
        return net.op("PAD", [x, pairs], shape)
    return net.op("PADV2", [x, pairs, net.constant(value, x.dtype)], shape)


def bordered(x: Tensor, dim: int, before: Size, after: Size, mode: str) -> Tensor:
    """Pad one axis with its own elements: `reflect`, `replicate` or `circular`."""
    if isinstance(before, int) and isinstance(after, int):
        if mode == "circular":
            left, right = [sliced(x, dim, -before, None)], [sliced(x, dim, 0, after)]
            return cat([*left[:before], x, *right[:after]], dim)
        if max(before, after) <= _MOST_COPIED_ROWS:
            step = int(mode == "reflect")
            left = [row(x, dim, step * distance) for distance in range(before, 0, -1)]
            right = [row(x, dim, -1 - step * distance) for distance in range(1, after + 1)]
            return cat([*left, x, *right], dim)
    size = x.size(dim)
    index, last = positions(x.net, size + before + after) - before, size - 1
    if mode == "reflect":
        return looked_up(x, dim, last - abs(last - abs(index)))
    return looked_up(x, dim, index % size if mode == "circular" else index.clip(0, last))


def reduced(code: str, x: Tensor, dims: Sequence[int], keepdim: bool = True) -> Tensor:
    if not dims:
        return x
    if x.rank > MOST_AXES + 1 and None not in x.shape:  # Too many for XNNPACK.

        def apply(operand: Operand, axis: int) -> Operand:
            return reduced(code, Tensor.of(x.net, operand), [axis]).arranged()

        result = functools.reduce(lambda rest, dim: along(rest, dim, apply), dims, x)
        kept = [size for dim, size in enumerate(result.sizes()) if keepdim or dim not in dims]
        return result.reshape(*kept)
    axes = sorted(x.order.index(dim) for dim in dims)
    shape = [1 if axis in axes else size for axis, size in enumerate(x.operand.shape)]
    if keepdim:
        return x.holding(x.net.op(code, [x.operand, axes], shape, keepDims=True))
    left = [size for axis, size in enumerate(shape) if axis not in axes]
    reduced = x.net.op(code, [x.operand, axes], left, keepDims=False)
    return Tensor(x.net, reduced, without_axes(x.order, dims))


def cumsum(x: Tensor, dim: int) -> Tensor:
    return x.holding(x.net.op("CUMSUM", [x.operand, x.order.index(dim)], x.operand.shape))


def with_last(x: Tensor, dim: int) -> Tensor:
    """The same tensor, with this axis innermost in memory."""
    order = (*(axis for axis in x.order if axis != dim), dim)
    return Tensor(x.net, x.arranged(order), order)
