"""Reductions, `argmax`, `argmin`, `topk` and `cumsum`."""

import math
from functools import partial
from typing import Any

from modelpress_plugins.targets.ncnn.data_movement import concat
from modelpress_plugins.targets.ncnn.elementwise import clip, greater, infinity, is_nonzero
from modelpress_plugins.targets.ncnn.layers import LARGEST_EXACT
from modelpress_plugins.targets.ncnn.layouts import replaced
from modelpress_plugins.targets.ncnn.linear_algebra import REDUCTIONS, positions, reduce
from modelpress_plugins.targets.ncnn.network import Network, Tensor
from modelpress_plugins.targets.ncnn.sizes import Inexpressible

_LARGEST_K = 64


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


def _topk(net: Network, input: Tensor, k: int, dim: int, largest: bool) -> list[Tensor]:
    if k > _LARGEST_K:
        raise Inexpressible(f"it cannot sort, and finds at most {_LARGEST_K} extremes one by one")
    sign = 1 if largest else -1
    x, taken, values, places = input * sign, None, [], []
    for _ in range(k):
        value, place = _max_with_index(x, dim, taken)
        values.append(value)
        places.append(place)
        is_found = 1 - is_nonzero(_indices(x, dim) - place)
        taken = is_found if taken is None else taken + is_found
    return [concat(values, dim) * sign, concat(places, dim)]


def _cumsum(net: Network, input: Tensor, dim: int) -> Tensor:
    """CumulativeSum takes at most three axes."""
    layout = (math.prod(input.shape[:dim]), input.shape[dim], math.prod(input.shape[dim + 1 :]))
    return input.through("CumulativeSum", {0: 1}, layout=layout)


RULES: dict[str, Any] = {
    **{op: partial(_reduce, op) for op in REDUCTIONS},
    "argmax": partial(_argmax, sign=1),
    "argmin": partial(_argmax, sign=-1),
    "topk": _topk,
    "cumsum": _cumsum,
}
