"""Slices and lookups."""

import math
from typing import Any

import numpy as np

from modelpress_plugins.targets.ncnn.data_movement import (
    concat,
    crop,
    gather,
    pad_axis,
    strided,
    take,
)
from modelpress_plugins.targets.ncnn.elementwise import where
from modelpress_plugins.targets.ncnn.layers import Tagged
from modelpress_plugins.targets.ncnn.layouts import broadcast, replaced
from modelpress_plugins.targets.ncnn.network import Network, Tensor, expand
from modelpress_plugins.targets.ncnn.sizes import (
    Inexpressible,
    Size,
    is_fixed,
    position,
    slice_span,
)


def _slice(net: Network, input: Tensor, dim: int, start: Size, end: Size, step: int) -> Tensor:
    return strided(input, dim, *slice_span(input.shape[dim], start, end, step), step)


def _slice_scatter(
    net: Network, input: Tensor, src: Tensor, dim: int, start: Size, end: Size, step: int
) -> Tensor:
    size = input.shape[dim]
    first, count = slice_span(size, start, end, step)
    src = expand(src, replaced(input.shape, dim, count))
    if count == size:
        return src
    if step == 1 and is_fixed(first, size - first - count):
        head = [crop(input, dim, 0, first)] if first else []
        tail = [crop(input, dim, first + count, size)] if size - first - count else []
        return concat([*head, src, *tail], dim)
    if step == 1:  # What is left at either end may be nothing, which no blob can hold.
        wider = pad_axis(input, dim, 1, 1)
        ends = crop(wider, dim, 0, first + 1), crop(wider, dim, first + count + 1, size + 2)
        return crop(concat([ends[0], src, ends[1]], dim), dim, 1, size + 1)
    index = np.arange(int(size))
    index[first : first + count * step : step] = size + np.arange(count)
    return take(concat([input, src], dim), dim, net.constant(index))


def _select(net: Network, input: Tensor, dim: int, index: Size | Tensor) -> Tensor:
    if isinstance(index, Tensor):
        return take(input, dim, index)
    place = position(index, input.shape[dim])
    return crop(input, dim, place, place + 1).reshape(*replaced(input.shape, dim))


def _scatter(net: Network, self: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """With constant indices, each element of the result comes from a known place."""
    if index.data is None:
        raise Inexpressible("it cannot write to places that depend on the data")
    count, corner = int(math.prod(self.shape)), tuple(map(slice, index.shape))
    places = np.arange(count).reshape(self.shape)
    targets: list[Any] = list(np.indices(index.shape, sparse=True))
    targets[dim] = index.data
    places[tuple(targets)] = count + np.arange(int(math.prod(src.shape))).reshape(src.shape)[corner]
    return take(concat([self.reshape(-1), src.reshape(-1)], 0), 0, net.constant(places))


def _masked_scatter(net: Network, self: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """A chosen place takes the element whose number is that of the chosen places before it."""
    shape = broadcast(self.shape, mask.shape)
    chosen = expand(mask, shape).reshape(-1)
    before = chosen.through("CumulativeSum", layout=chosen.shape) - chosen
    return where(mask, take(source.reshape(-1), 0, before).reshape(*shape), self)


def _embedding(net: Network, weight: Tensor, indices: Tensor) -> Tensor:
    if net.node["indices"] not in net.tokens:
        return take(weight, 0, indices)
    count, width = weight.shape
    layout, params = (math.prod(indices.shape), width), {0: width, 1: count, 3: count * width}
    shape = (*indices.shape, width)
    return net.layer("Embed", [indices.view()], layout, params, [Tagged(weight.array)], shape)


RULES: dict[str, Any] = {
    "aten::scatter.src": _scatter,
    "aten::masked_scatter": _masked_scatter,
    "slice": _slice,
    "slice_scatter": _slice_scatter,
    "select": _select,
    "index_select": lambda net, input, dim, index: take(input, dim, index),
    "gather": lambda net, input, dim, index: gather(input, dim, index),
    "embedding": _embedding,
}
