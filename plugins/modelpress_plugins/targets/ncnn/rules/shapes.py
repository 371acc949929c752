"""Shapes, sizes, `full` and `arange`."""

import functools
from typing import Any

from modelpress_plugins.targets.ncnn import layouts
from modelpress_plugins.targets.ncnn.data_movement import concat, flip, permute, positions, split
from modelpress_plugins.targets.ncnn.network import Network, Tensor, expand, tile
from modelpress_plugins.targets.ncnn.sizes import NeedsFixedSize, Size


def _expand(net: Network, input: Tensor, size: list[Size]) -> Tensor:
    pairs = zip(input.shape, size, strict=True)
    return expand(input, tuple(old if new == -1 else new for old, new in pairs))


def _repeat(net: Network, input: Tensor, repeats: list[int]) -> Tensor:
    for dim, times in enumerate(repeats):
        input = tile(input, dim, int(times))
    return input


def _full(net: Network, size: list[Size], value: Any, dtype: str) -> Tensor:
    return expand(value if isinstance(value, Tensor) else net.constant(value), tuple(size))


def _arange(net: Network, start: Tensor, end: Tensor, step: Tensor) -> Tensor:
    first, last, stride = start.as_size, end.as_size, step.as_size
    if first is None or last is None or stride is None or stride < 1:
        raise NeedsFixedSize("its length is known only when it runs")
    return positions(start, (last - first + (stride - 1)) // stride) * step + start


RULES: dict[str, Any] = {
    "reshape": lambda net, input, shape: input.reshape(*shape),
    "squeeze": lambda net, input, dim: input.reshape(*layouts.replaced(input.shape, dim)),
    "unsqueeze": lambda net, input, dim: input.reshape(*input.shape[:dim], 1, *input.shape[dim:]),
    "permute": lambda net, input, dims: permute(input, dims),
    "cat": lambda net, tensors, dim: concat(tensors, dim),
    "split": lambda net, input, sizes, dim: split(input, dim, sizes),
    "size": lambda net, input, dim: net.number(input.shape[dim]),
    "expand": _expand,
    "repeat": _repeat,
    "flip": lambda net, input, dims: functools.reduce(flip, dims, input),
    "full": _full,
    "arange": _arange,
}
