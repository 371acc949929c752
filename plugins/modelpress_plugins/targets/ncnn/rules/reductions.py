"""Reductions, `argmax`, `argmin`, `topk`, sorting and `cumsum`."""

import math
from functools import partial
from typing import Any

from modelpress.api import Node
from modelpress_plugins.targets.ncnn.data_movement import (
    concat,
    crop,
    gather,
    move_axis,
    pad_axis,
    positions,
)
from modelpress_plugins.targets.ncnn.elementwise import clip, greater, infinity, is_nonzero
from modelpress_plugins.targets.ncnn.layers import LARGEST_EXACT
from modelpress_plugins.targets.ncnn.layouts import replaced
from modelpress_plugins.targets.ncnn.linear_algebra import REDUCTIONS, reduce
from modelpress_plugins.targets.ncnn.network import Network, Tensor
from modelpress_plugins.targets.ncnn.sizes import Size, is_fixed, range_of, smaller
from modelpress_plugins.targets.ncnn.sorting import largest_places

_MOST_ONE_BY_ONE = 64
"""So many extremes are found by a pass over the input for each."""


def _squeeze(x: Tensor, dims: list[int], keepdim: bool) -> Tensor:
    return x.reshape(*(size for dim, size in enumerate(x.shape) if keepdim or dim not in dims))


def _reduce(op: str, net: Network, input: Tensor, dims: list[int], keepdim: bool) -> Tensor:
    return _squeeze(reduce(op, input, dims), dims, keepdim)


def _indices(x: Tensor, dim: int) -> Tensor:
    return positions(x, x.shape[dim]).reshape(*replaced((1,) * x.rank, dim, x.shape[dim]))


def _max_with_index(x: Tensor, dim: int, taken: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The largest element among those not taken, and the first place that has it."""
    x = x if taken is None else clip(x) - infinity(taken)
    largest = reduce("amax", x, [dim])
    is_out = greater(largest, x) if taken is None else greater(largest, x) + taken
    return largest, reduce("amin", _indices(x, dim) + is_out * LARGEST_EXACT, [dim])


def _argmax(net: Network, input: Tensor, dim: int, keepdim: bool, sign: int) -> Tensor:
    return _squeeze(_max_with_index(input * sign, dim)[1], [dim], keepdim)


def _topk(net: Network, input: Tensor, k: Size, dim: int, largest: bool) -> list[Tensor]:
    if not is_fixed(k) and math.isfinite(most := range_of(k).high):
        padded = pad_axis(input, dim, 0, most, value=-math.inf if largest else math.inf)
        return [crop(result, dim, 0, k) for result in _topk(net, padded, most, dim, largest)]
    if k > _MOST_ONE_BY_ONE:
        return _in_order(input, k, dim, largest)
    sign = 1 if largest else -1
    x, taken, values, places = input * sign, None, [], []
    for _ in range(k):
        value, place = _max_with_index(x, dim, taken)
        values.append(value)
        places.append(place)
        is_found = 1 - is_nonzero(_indices(x, dim) - place)
        taken = is_found if taken is None else taken + is_found
    return [concat(values, dim) * sign, concat(places, dim)]


def _in_order(x: Tensor, k: Size, dim: int, largest: bool) -> list[Tensor]:
    last = move_axis(x, dim, -1)
    rows = last.reshape(math.prod(last.shape[:-1]), last.shape[-1])
    places = largest_places(rows if largest else 0 - rows, int(k))
    results = gather(rows, 1, places), places
    return [move_axis(result.reshape(*last.shape[:-1], k), -1, dim) for result in results]


def _sort(
    net: Network, self: Tensor, dim: int = 0, descending: bool = False, stable: Any = None
) -> list[Tensor]:
    """Where only the first elements are read, as in `argsort()[:300]`, the rest are zeros."""
    if self.rank == 0:
        return [self, net.constant(0)]
    dim %= self.rank
    size, users = self.shape[dim], [user for value in net.node.outputs for user in value.users]
    ends = [_end_of_slice(user, dim) for user in users]
    k = size if None in ends else smaller(size, max(ends, default=1))
    results = (
        _in_order(self, k, dim, descending) if is_fixed(k) else _topk(net, self, k, dim, descending)
    )
    return [pad_axis(result, dim, 0, size - k) for result in results]


def _end_of_slice(node: Node, dim: int) -> Any:
    if node.op != "slice" or node["dim"] != dim:
        return None
    is_from_front = all(isinstance(node[key], int) and node[key] >= 0 for key in ("start", "end"))
    return node["end"] if is_from_front else None


def _cumsum(net: Network, input: Tensor, dim: int) -> Tensor:
    """CumulativeSum takes at most three axes."""
    layout = (math.prod(input.shape[:dim]), input.shape[dim], math.prod(input.shape[dim + 1 :]))
    return input.through("CumulativeSum", {0: 1}, layout=layout)


RULES: dict[str, Any] = {
    **{op: partial(_reduce, op) for op in REDUCTIONS},
    "argmax": partial(_argmax, sign=1),
    "argmin": partial(_argmax, sign=-1),
    "topk": _topk,
    **dict.fromkeys(("aten::sort", "aten::sort.stable"), _sort),
    **dict.fromkeys(
        ("aten::argsort", "aten::argsort.stable"), lambda net, **args: _sort(net, **args)[1]
    ),
    "aten::msort": lambda net, self: _sort(net, self)[0],
    "cumsum": _cumsum,
}
