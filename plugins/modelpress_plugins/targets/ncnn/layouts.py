"""Fitting shapes of any rank into blobs, which have at most four axes and none for a batch.

A layout has the same elements in the same order as its shape, so it can only merge and split axes.
"""

import functools
import itertools
import math
from collections.abc import Hashable, Sequence

from modelpress_plugins.targets.ncnn.layers import LARGEST_RANK
from modelpress_plugins.targets.ncnn.sizes import Shape, Size, is_fixed, larger

Groups = list[list[int]]
"""For each axis of a layout, the axes of the shape that it merges, but for those of size 1."""


def natural(shape: Shape) -> Shape:
    """What users of ncnn expect: the shape without a batch of 1, its first axes merged to fit."""
    rank = min(len(shape) - (shape[:1] == (1,)), LARGEST_RANK)
    merged = len(shape) - max(rank, 1) + 1
    return (math.prod(shape[:merged]), *shape[merged:])


def groups_of(shape: Shape, layout: Shape) -> Groups | None:
    """None if the layout splits an axis of the shape."""
    axes = [axis for axis, size in enumerate(shape) if size != 1]
    groups: Groups = []
    for size in layout:
        groups.append([])
        while math.prod(shape[axis] for axis in groups[-1]) != size:
            if not axes:
                return None
            groups[-1].append(axes.pop(0))
    return None if axes else groups


def runs(shape: Shape, kinds: Sequence[Hashable]) -> Groups:
    """The fewest groups in which all axes are of one kind. There may be too many for a blob."""
    axes = [axis for axis, size in enumerate(shape) if size != 1]
    return [list(run) for _, run in itertools.groupby(axes, kinds.__getitem__)] or [[]]


def grouping(shape: Shape, layout: Shape, kinds: Sequence[Hashable]) -> Groups:
    """Groups of axes of one kind: the layout's own if they will do, which saves a Reshape."""
    groups = groups_of(shape, layout)
    fits = groups is not None and all(len({kinds[axis] for axis in g}) < 2 for g in groups)
    return groups if groups and fits else runs(shape, kinds)


def layout_of(shape: Shape, groups: Groups) -> Shape:
    return tuple(math.prod(shape[axis] for axis in group) for group in groups)


def isolate_axis(shape: Shape, layout: Shape, dim: int) -> tuple[Shape, int]:
    """A layout in which `dim` is an axis of its own, and which axis."""
    outer = math.prod(shape[:dim])
    for candidate in (layout, natural(shape)):
        for axis, size in enumerate(candidate):
            if size == shape[dim] and math.prod(candidate[:axis]) == outer:
                return candidate, axis
    return (outer, shape[dim], math.prod(shape[dim + 1 :])), 1


def planes(shape: Shape, axes: int) -> Shape:
    """(c, h, w), in which the last one or two axes of the shape are the spatial ones."""
    return (math.prod(shape[:-axes]), *(1, *shape[-axes:])[-2:])


def replaced(shape: Shape, axis: int, *sizes: object) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def broadcast(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    columns = zip(*(aligned(shape, rank) for shape in shapes), strict=True)
    return tuple(map(_broadcast_size, columns))


def _broadcast_size(sizes: Sequence[Size]) -> Size:
    sizes = [size for size in sizes if size != 1] or [1]
    return next(filter(is_fixed, sizes), None) or functools.reduce(larger, sizes)


def aligned(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape
