"""Ops that rearrange a tensor, read its size or make one from numbers."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

from modelpress_plugins.targets.litert import movement
from modelpress_plugins.targets.litert.movement import cat, expanded, sliced
from modelpress_plugins.targets.litert.network import Network
from modelpress_plugins.targets.litert.tensors import Size, Tensor

_MOST_JOINED = 16
"""Up to this many repeats are a concatenation, which XNNPACK takes."""


def _reshape(net: Network, input: Tensor, shape: Sequence[Size]) -> Tensor:
    stated = zip(net.node.output.shape, shape, strict=True)
    return input.reshape(*(size if isinstance(size, int) else given for size, given in stated))


def _expand(net: Network, input: Tensor, size: Sequence[Size]) -> Tensor:
    x = input.with_rank(len(size))
    return expanded(x, [x.size(axis) if new == -1 else new for axis, new in enumerate(size)])


def _repeat(net: Network, input: Tensor, repeats: Sequence[int]) -> Tensor:
    x = input
    for dim, times in enumerate(repeats):
        if 0 < times <= _MOST_JOINED:
            x = cat([x] * times, dim)
        else:
            spread = x.split_axis(dim, 1, x.size(dim))
            sizes = spread.sizes()
            sizes[dim] = times
            x = expanded(spread, sizes).merge_axes(dim)
    return x


def _split(net: Network, input: Tensor, sizes: Sequence[Size], dim: int) -> list[Tensor]:
    bounds = itertools.accumulate(sizes, initial=0)
    return [sliced(input, dim, start, end) for start, end in itertools.pairwise(bounds)]


def _full(net: Network, size: Sequence[Size], value: Any, dtype: str) -> Tensor:
    number = value if isinstance(value, Tensor) else Tensor.of(net, net.constant(value, dtype))
    return expanded(number.to("float32") if dtype.startswith("float") else number, size)


def _arange(net: Network, start: Tensor, end: Tensor, step: Tensor) -> Tensor:
    (stated,) = net.node.output.shape
    count: Size
    if isinstance(stated, int):
        count = stated
    elif start.dtype == "float32":
        count = ((end - start) / step).through("CEIL").to("int32").clip(0, None)
    elif start.data == 0 and step.data == 1:
        count = end.to("int32").clip(0, None)
    else:
        count = (-((start - end).to("int32") // step.to("int32"))).clip(0, None)
    counted = movement.positions(net, count).to(start.dtype)
    return counted if start.data == 0 and step.data == 1 else counted * step + start


RULES: dict[str, Any] = {
    "reshape": _reshape,
    "expand": _expand,
    "repeat": _repeat,
    "permute": lambda net, input, dims: input.permute(*dims),
    "flip": lambda net, input, dims: functools.reduce(movement.flipped, dims, input),
    "squeeze": lambda net, input, dim: input.squeeze(dim),
    "unsqueeze": lambda net, input, dim: input.unsqueeze(dim),
    "cat": lambda net, tensors, dim: cat(tensors, dim),
    "split": _split,
    "size": lambda net, input, dim: movement.scalar(net, input.size(dim)),
    "full": _full,
    "arange": _arange,
}
