"""The largest elements of each row, in order. ncnn has no layer that sorts.

Of equal elements the earlier comes first.
"""

import math

from modelpress_plugins.targets.ncnn.data_movement import concat, crop, gather, pad_axis, positions
from modelpress_plugins.targets.ncnn.elementwise import clip, is_positive, unary
from modelpress_plugins.targets.ncnn.linear_algebra import reduce
from modelpress_plugins.targets.ncnn.network import Tensor
from modelpress_plugins.targets.ncnn.sizes import Inexpressible, is_fixed

_MOST_COMPARISONS = 2**25
"""In one blob, of 128 MB."""
_USUAL_LENGTH = 2**20
"""Rows of a dynamic length are halved often enough for this one. Longer ones are slower."""


def largest_places(rows: Tensor, k: int) -> Tensor:
    """The places of each row's k largest elements.

    They all lie in the k pairs of neighbours that have the largest maxima. So rows are halved
    until they are short, and on the way back only 2 k elements are ever compared at a time.
    """
    length = rows.shape[1]
    if not is_fixed(length):
        # The second blob would be empty for a row that is too short, so the runtime refuses one.
        rows = concat([crop(rows, 1, 0, k - 1), crop(rows, 1, k - 1, length)], 1) if k > 1 else rows
    return _by_halving(clip(rows), k, length if is_fixed(length) else _USUAL_LENGTH)


def _by_halving(rows: Tensor, k: int, usual_length: int) -> Tensor:
    count, length = rows.shape
    if usual_length <= 2 * k:
        # As a blob, since the differences of a constant would all be stored in the file.
        places = Tensor(rows.net, (1, length), positions(rows, length).view())
        return _by_comparing(rows, places, k)
    # Padding comes last even among equals. With k more, a dynamic row always has k pairs.
    filler = length % 2 if is_fixed(length) else k + 1
    pairs = (length + filler) // 2
    rows = crop(pad_axis(rows, 1, 0, filler, value=-math.inf), 1, 0, 2 * pairs)
    maxima = reduce("amax", rows.reshape(count, pairs, 2), [2]).reshape(count, pairs)
    firsts = 2 * _by_halving(maxima, k, (usual_length + 1) // 2)
    places = concat([firsts, firsts + 1], 1)
    return gather(places, 1, _by_comparing(gather(rows, 1, places), places, k))


def _by_comparing(rows: Tensor, places: Tensor, k: int) -> Tensor:
    """An element's rank is the number of those that beat it. `places` decide between equals."""
    count, length = rows.shape
    if is_fixed(length) and length**2 * (count if is_fixed(count) else 1) > _MOST_COMPARISONS:
        raise Inexpressible(
            f"it sorts by comparing all pairs, and {length} elements in each of these rows are "
            f"over {_MOST_COMPARISONS} pairs"
        )
    # A later element must be larger to win, and an earlier one wins unless it is smaller.
    is_later = clip(_differences(places), -1, 1)
    votes = (is_positive(_differences(rows) * is_later) - 0.5) * is_later
    total = rows.net.number(length)
    ranks = reduce("sum", votes, [2]).reshape(count, 1, length) + (total - 1) * 0.5
    is_other = clip(unary("abs", ranks - positions(rows, k).reshape(1, k, 1)), 0, 1)
    return reduce("amin", is_other * total + positions(rows, length), [2]).reshape(count, k)


def _differences(rows: Tensor) -> Tensor:
    """Element j minus element i, at (row, i, j)."""
    count, length = rows.shape
    return rows.reshape(count, 1, length) - rows.reshape(count, length, 1)
