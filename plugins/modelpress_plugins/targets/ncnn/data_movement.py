"""Permuting, slicing, joining, padding and indexing tensors of any rank."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from modelpress.api import Array
from modelpress_plugins.targets.ncnn import layouts
from modelpress_plugins.targets.ncnn.elementwise import is_positive, unary
from modelpress_plugins.targets.ncnn.layers import LARGEST_EXACT, LARGEST_RANK
from modelpress_plugins.targets.ncnn.layouts import replaced
from modelpress_plugins.targets.ncnn.network import Tensor, binary, expand
from modelpress_plugins.targets.ncnn.sizes import Inexpressible, Size, formula_length, is_fixed

_PADDING_TYPES = {"constant": 0, "replicate": 1, "reflect": 2}
_MOST_PIECES = 1024
_LONGEST_ROW, _FOLDED_ROW = 2**20, 2**10

PERMUTED_GRID = 3
"""GridSample's parameter for a grid with its coordinates first. Without it, the kernel that ARM
uses writes past its buffer if the grid has fewer rows than coordinates."""


def permute(x: Tensor, dims: Sequence[int]) -> Tensor:
    if x.data is not None:
        return x.net.constant(x.data.transpose(dims))
    shape = tuple(x.shape[dim] for dim in dims)
    order = [dim for dim in dims if x.shape[dim] != 1]
    if order == sorted(order):
        return x.reshape(*shape)
    # Neighbours that move by the same number of places stay together.
    shifts = {dim: order.index(dim) - place for place, dim in enumerate(sorted(order))}
    groups = layouts.grouping(x.shape, x.layout, [shifts.get(dim) for dim in range(x.rank)])
    layout = layouts.layout_of(x.shape, groups)
    moves = sorted(range(len(groups)), key=lambda g: order.index(groups[g][0]) if groups[g] else -1)
    if len(groups) > LARGEST_RANK:
        return _permute_in_steps(x.reshape(*layout), moves).reshape(*shape)
    code = list(itertools.permutations(range(len(moves)))).index(tuple(moves))
    moved = tuple(layout[axis] for axis in moves)
    return x.net.layer("Permute", [x.view(layout)], moved, {0: code}, shape=shape)


def _permute_in_steps(x: Tensor, dims: list[int]) -> Tensor:
    """Bring one axis to its place, which merges into four axes, and leave the rest for later."""
    place = next(place for place, dim in enumerate(dims) if dim != place)
    step = list(range(x.rank))
    step.insert(place, step.pop(dims[place]))
    return permute(permute(x, step), [step.index(dim) for dim in dims])


def move_axis(x: Tensor, source: int, target: int) -> Tensor:
    dims = list(range(x.rank))
    dims.insert(target % x.rank, dims.pop(source))
    return permute(x, dims)


def crop(x: Tensor, dim: int, start: Size, end: Size) -> Tensor:
    """The bounds must lie within the axis."""
    if (start, end) == (0, x.shape[dim]):
        return x
    shape = replaced(x.shape, dim, end - start)
    if shape[dim] == 0:
        return x.net.constant(np.zeros(shape, np.float32))
    if x.data is not None and is_fixed(start, end):
        return x.net.constant(x.data.take(range(start, end), dim))
    layout, axis = layouts.isolate_axis(x.shape, x.layout, dim)
    inputs = [x.view(layout)]
    if is_fixed(start, end):
        params: dict[int, object] = {9: [start], 10: [end], 11: [axis]}
    else:
        params = {19: x.net.expression([start], inputs), 20: x.net.expression([end], inputs)}
        params[21] = str(axis)
    return x.net.layer("Crop", inputs, replaced(layout, axis, end - start), params, shape=shape)


def strided(x: Tensor, dim: int, start: Size, count: Size, step: int) -> Tensor:
    """`count` elements, `step` apart: the first column of the axis folded into rows of `step`."""
    if step == 1 or count in (0, 1):
        return crop(x, dim, start, start + count)
    if x.data is not None and is_fixed(start, count):
        return x.net.constant(x.data.take(range(start, start + count * step, step), dim))
    size = x.shape[dim]
    column = min(start, step - 1) if is_fixed(start) else 0
    end = start - column + count * step
    if not is_fixed(end, size) or end > size:
        x = pad_axis(x, dim, 0, step - 1)
    rows = crop(x, dim, start - column, end).reshape(*replaced(x.shape, dim, count, step))
    return crop(rows, dim + 1, column, column + 1).reshape(*replaced(x.shape, dim, count))


def split(x: Tensor, dim: int, sizes: Sequence[Size]) -> list[Tensor]:
    if x.data is not None or len(sizes) == 1 or 0 in sizes or not is_fixed(*sizes):
        bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
        return [crop(x, dim, start, end) for start, end in bounds]
    layout, axis = layouts.isolate_axis(x.shape, x.layout, dim)
    parts = [replaced(layout, axis, size) for size in sizes]
    layer = x.net.add("Slice", [x.view(layout)], parts, {0: list(sizes), 1: axis})
    return [
        Tensor(x.net, replaced(x.shape, dim, size), blob)
        for size, blob in zip(sizes, layer.outputs, strict=True)
    ]


def samples(x: Tensor, dim: int = 0) -> list[Tensor]:
    """Split the batch, for layers that take one sample at a time."""
    return split(x, dim, [1] * int(x.shape[dim]))


def concat(tensors: Sequence[Tensor], dim: int) -> Tensor:
    tensors = [tensor for tensor in tensors if 0 not in tensor.shape] or tensors[:1]
    blobs = [tensor for tensor in tensors if tensor.blob]
    if not blobs:
        return tensors[0].net.constant(np.concatenate([t.data for t in tensors], dim))
    if len(tensors) == 1:
        return tensors[0]
    # The other axes are equal, so their shortest formulas stand for all.
    first = min(blobs, key=lambda tensor: sum(map(formula_length, replaced(tensor.shape, dim))))
    layout, axis = layouts.isolate_axis(first.shape, first.layout, dim)
    inputs = [tensor.view(replaced(layout, axis, tensor.shape[dim])) for tensor in tensors]
    size = sum(tensor.shape[dim] for tensor in tensors)
    shape = replaced(first.shape, dim, size)
    return first.net.layer("Concat", inputs, replaced(layout, axis, size), {0: axis}, shape=shape)


def flip(x: Tensor, dim: int) -> Tensor:
    layout, axis = layouts.isolate_axis(x.shape, x.layout, dim)
    return x.through("Flip", {0: [axis]}, layout=layout)


def pad_axis(
    x: Tensor, dim: int, before: Size, after: Size, mode: str = "constant", value: float = 0.0
) -> Tensor:
    if not is_fixed(before, after):
        return _pad_by_formula(x, dim, before, after, mode, value)
    size, inner = x.shape[dim], math.prod(x.shape[dim + 1 :])
    if mode == "circular":
        return concat([crop(x, dim, size - before, size), x, crop(x, dim, 0, after)], dim)
    if dim == x.rank - 1:
        planes, sides = x.reshape(*x.shape[:dim], 1, size), (0, 0, before, after)
    else:
        planes, sides = x.reshape(*x.shape[: dim + 1], inner), (before, after, 0, 0)
    padded = pad_planes(planes, sides, mode, value)
    return padded.reshape(*replaced(x.shape, dim, size + (before + after)))


def _pad_by_formula(
    x: Tensor, dim: int, before: Size, after: Size, mode: str, value: float
) -> Tensor:
    """Padding takes only fixed amounts, so borders are joined on.

    An amount may be 0 and a blob cannot be empty: each border is one longer, which is cut off.
    """
    size, lengths = x.shape[dim], (before + 1, after + 1)
    if mode in ("constant", "replicate"):
        edges = [crop(x, dim, 0, 1), crop(x, dim, size - 1, size)]
        edges = [x.net.constant(value)] * 2 if mode == "constant" else edges
        first, last = (
            expand(edge, replaced(x.shape, dim, length))
            for edge, length in zip(edges, lengths, strict=True)
        )
    else:
        wider = pad_axis(x, dim, 1, 1)
        if mode == "reflect":
            first = flip(crop(wider, dim, 2, before + 3), dim)
            last = flip(crop(wider, dim, size - 1 - after, size), dim)
        else:
            first, last = crop(wider, dim, size - before, size + 1), crop(wider, dim, 1, after + 2)
    return crop(concat([first, x, last], dim), dim, 1, size + (before + after) + 1)


def pad_planes(
    x: Tensor, sides: Sequence[int], mode: str = "constant", value: float = 0.0
) -> Tensor:
    """Pad the last two axes: above, below, left and right."""
    top, bottom, left, right = map(int, sides)
    if not any(sides):
        return x
    sizes = (x.shape[-2] + (top + bottom), x.shape[-1] + (left + right))
    params = {0: top, 1: bottom, 2: left, 3: right, 4: _PADDING_TYPES[mode], 5: float(value)}
    return x.through_planes("Padding", params, sizes)


def positions(x: Tensor, count: Size) -> Tensor:
    """0, 1, ... up to `count`, in the network of `x`."""
    if is_fixed(count):
        return x.net.constant(np.arange(count))
    return x.net.ones(count).through_axis("CumulativeSum", 0, {}, count) - 1


def take(x: Tensor, dim: int, index: Tensor) -> Tensor:
    """As `numpy.take`. ncnn has no such layer."""
    shape = replaced(x.shape, dim, *index.shape)
    if index.data is not None and is_fixed(x.shape[dim]):
        places = index.data.astype(np.int64).ravel() % int(x.shape[dim])
        pieces = np.split(places, np.flatnonzero(np.diff(places) != 1) + 1)
        if x.data is not None:
            return x.net.constant(x.data.take(places, dim)).reshape(*shape)
        if len(pieces) <= _MOST_PIECES:
            return _take_runs(x, dim, pieces).reshape(*shape)
    return _take_by_grid_sample(x, dim, index.reshape(-1, 1)).reshape(*shape)


def gather(x: Tensor, dim: int, index: Tensor) -> Tensor:
    """As `torch.gather`: look up each element by its place in the flattened `x`."""
    strides = [x.net.number(math.prod(x.shape[axis + 1 :])) for axis in range(x.rank)]
    offsets = [
        positions(x, size).reshape(size, *[1] * (x.rank - axis - 1)) * strides[axis]
        for axis, size in enumerate(index.shape)
        if axis != dim and size != 1
    ]
    places = index if strides[dim].number == 1 else index * strides[dim]
    return take(x.reshape(-1), 0, places + sum(offsets[1:], offsets[0]) if offsets else places)


def _take_runs(x: Tensor, dim: int, runs: Sequence[Array]) -> Tensor:
    """Cut the axis wherever a run of consecutive indices starts or ends, and join the parts."""
    spans = [(int(run[0]), int(run[-1]) + 1) for run in runs]
    cuts = sorted({0, x.shape[dim], *itertools.chain(*spans)})
    parts = split(x, dim, np.diff(cuts).tolist())
    places = {cut: place for place, cut in enumerate(cuts)}
    return concat([p for start, end in spans for p in parts[places[start] : places[end]]], dim)


def _take_by_grid_sample(x: Tensor, dim: int, index: Tensor) -> Tensor:
    """Read the axis as pixels, with GridSample, at the centres of the indexed ones."""
    net, size, count = x.net, x.shape[dim], index.shape[0]
    if is_fixed(size) and size > LARGEST_EXACT:
        raise Inexpressible(f"it looks up computed indices among over {LARGEST_EXACT} entries")
    length = net.number(size)
    index, rows = index + length * is_positive(0 - index), move_axis(x, dim, -1)
    outer = rows.shape[:-1]
    # Float32 coordinates tell only so many pixels apart. A product of dynamic sizes may be more.
    if size <= _LONGEST_ROW if is_fixed(size) else (size.length, size.factor) == (1, 1):
        image = rows.reshape(*outer, 1, size)
        grid = ((2 * index + 1) / length - 1) * net.constant([1, 0])
    else:
        height = (size + (_FOLDED_ROW - 1)) // _FOLDED_ROW
        padded = pad_axis(rows, len(outer), 0, _FOLDED_ROW - 1)
        whole_rows = crop(padded, len(outer), 0, height * _FOLDED_ROW)
        image = whole_rows.reshape(*outer, height, _FOLDED_ROW)
        index = binary("minimum", index, length - 1)
        row = unary("floor", index * (1 / _FOLDED_ROW))
        across = (2 * (index - row * _FOLDED_ROW) + 1) * (1 / _FOLDED_ROW)
        grid = concat([across, (2 * row + 1) / net.number(height)], 1) - 1
    inputs = [image.view(layouts.planes(image.shape, 2)), move_axis(grid, 1, 0).view((2, 1, count))]
    layout, shape = (math.prod(outer), 1, count), (*outer, count)
    taken = net.layer("GridSample", inputs, layout, {0: 2, 1: 2, PERMUTED_GRID: 1}, shape=shape)
    return move_axis(taken, -1, dim)
