"""Reasoning about orders of axes. An order lists the source's axes as they lie in memory."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import TypeAlias, TypeVar

from modelpress_plugins.targets.litert.operators import Shape

Order: TypeAlias = tuple[int, ...]
Item = TypeVar("Item")

_ANY_SIZE = 2**61 - 1
"""A prime, which stands for a dynamic size because it equals no product of others."""


def channels_last(rank: int) -> Order:
    return (0, *range(2, rank), 1)


def in_order(items: Sequence[Item], order: Iterable[int]) -> tuple[Item, ...]:
    return tuple(items[axis] for axis in order)


def replaced(items: Sequence[Item], axis: int, *new: Item) -> tuple[Item, ...]:
    return (*items[:axis], *new, *items[axis + 1 :])


def without_axes(order: Order, axes: Sequence[int]) -> Order:
    kept = [axis for axis in order if axis not in axes]
    return tuple(map(sorted(kept).index, kept))


def fixed_count(shape: Shape) -> int:
    """The product of the sizes that are known."""
    return math.prod(size for size in shape if size is not None)


def broadcast(shapes: Sequence[Shape]) -> Shape:
    """Of shapes of one rank, and scalars."""
    columns = zip(*filter(None, shapes), strict=True)
    return tuple(
        next((n for n in sizes if n not in (1, None)), None if None in sizes else 1)
        for sizes in columns
    )


def runs(axes: Sequence[int]) -> list[list[int]]:
    """Split wherever an axis does not follow the one before it."""
    groups = itertools.groupby(enumerate(axes), lambda pair: pair[1] - pair[0])
    return [[axis for _, axis in group] for _, group in groups]


def order_after_reshape(old: Shape, order: Order, new: Shape) -> Order | None:
    """The order in which the same memory holds the reshaped tensor, if there is one.

    Axes may be split freely, and merged only if they are neighbours in memory too.
    """
    if order == tuple(range(len(old))):
        return tuple(range(len(new)))
    is_comparable = old.count(None) == new.count(None) <= 1
    if not is_comparable or fixed_count(old) != fixed_count(new) or 0 in old:
        return None
    long = [axis for axis in order if old[axis] != 1]
    placed = {}
    for before, after in _matching_groups(old, new):
        start = long.index(before[0])
        if long[start : start + len(before)] != before:
            return None
        placed[start] = after
    result = [axis for start in sorted(placed) for axis in placed[start]]
    # An axis of one element may stand anywhere. It goes where a convolution would want it.
    is_image = len(new) > 2 and result[-1:] == [1]
    wanted = channels_last(len(new)) if is_image else range(len(new))
    for place, axis in enumerate(wanted):
        if new[axis] == 1:
            result.insert(place, axis)
    return tuple(result)


def _matching_groups(old: Shape, new: Shape) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of axes that hold the same elements, without axes of one element."""
    pending = [[axis for axis, size in enumerate(shape) if size != 1] for shape in (old, new)]
    groups = []
    while pending[0]:
        taken: tuple[list[int], list[int]] = ([], [])
        counts = [1, 1]
        while counts[0] == 1 or counts[0] != counts[1]:
            side = int(counts[1] < counts[0])
            taken[side].append(pending[side].pop(0))
            counts[side] *= (old, new)[side][taken[side][-1]] or _ANY_SIZE
        groups.append(taken)
    return groups
