"""Max pooling with indices, and unpooling. ncnn has a layer for neither.

Both list, for each axis, the indices that each window covers, as an array (windows, taps).
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from modelpress.api import Array, map_values
from modelpress_plugins.targets.ncnn.data_movement import take
from modelpress_plugins.targets.ncnn.elementwise import greater, is_nonzero
from modelpress_plugins.targets.ncnn.layers import LARGEST_EXACT
from modelpress_plugins.targets.ncnn.linear_algebra import reduce
from modelpress_plugins.targets.ncnn.network import Network, Tensor
from modelpress_plugins.targets.ncnn.sizes import Inexpressible, window_axes


def _indices(net: Network, sizes: Sequence[int]) -> Tensor:
    return net.constant(np.arange(math.prod(sizes)).reshape(1, 1, *sizes))


def _with_indices(net: Network, **args: Any) -> list[Tensor]:
    """Each window's maximum and its first place."""
    windows, x = _WINDOWS[net.node.op](**args), args["self"]
    places = _indices(net, x.shape[2:])
    for dim, covered in reversed(list(enumerate(windows, start=2))):
        x, places = (take(tensor, dim, x.net.constant(covered)) for tensor in (x, places))
    taps = range(3, x.rank, 2)
    largest = reduce("amax", x, taps)
    first = reduce("amin", places + greater(largest, x) * LARGEST_EXACT, taps)
    return [result.reshape(*x.shape[:2], *x.shape[2::2]) for result in (largest, first)]


def _sliding_windows(self: Tensor, **window: Any) -> list[Array]:
    windows = []
    for axis, size in zip(window_axes(**window), map(int, self.shape[2:]), strict=True):
        starts = np.arange(axis.windows(size))[:, None] * axis.stride - axis.before
        taps = starts + np.arange(0, axis.extent, axis.dilation)
        # A tap in the padding repeats one that is not.
        is_inside = (taps >= 0) & (taps < size)
        last_inside = np.where(is_inside, taps, 0).max(1, keepdims=True)
        windows.append(np.where(is_inside, taps, last_inside))
    return windows


def _adaptive_windows(self: Tensor, output_size: list[int]) -> list[Array]:
    windows = []
    for size, count in zip(map(int, self.shape[2:]), output_size, strict=True):
        edges = np.arange(count + 1)[:, None] * size
        starts, ends = edges[:-1] // count, -(-edges[1:] // count)
        windows.append(np.minimum(starts + np.arange((ends - starts).max()), ends - 1))
    return windows


def _unpool(
    net: Network, self: Tensor, indices: Tensor, output_size: list[int], **_: Any
) -> Tensor:
    """Where windows do not overlap, only one can have chosen a place: ask that one."""
    pool = net.node["indices"].producer
    if pool is None or pool.op not in _WINDOWS or list(pool["self"].shape[2:]) != output_size:
        raise Inexpressible("it can only undo a pooling of the same model, to that one's size")
    windows = _WINDOWS[pool.op](**map_values(pool.args, net.tensor))
    for dim, (covered, size) in enumerate(zip(windows, output_size, strict=True), start=2):
        owners, numbers = np.zeros(size, np.int64), np.arange(len(covered))[:, None]
        owners[covered] = numbers
        if (owners[covered] != numbers).any():
            raise Inexpressible("it cannot undo a pooling whose windows overlap")
        self, indices = (take(tensor, dim, net.constant(owners)) for tensor in (self, indices))
    return self * (1 - is_nonzero(indices - _indices(net, output_size)))


_WINDOWS: dict[str, Callable[..., list[Array]]] = {
    **{f"aten::max_pool{rank}d_with_indices": _sliding_windows for rank in (1, 2, 3)},
    **{f"aten::adaptive_max_pool{rank}d": _adaptive_windows for rank in (1, 2, 3)},
}
RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(_WINDOWS, _with_indices),
    **dict.fromkeys(("aten::max_unpool2d", "aten::max_unpool3d"), _unpool),
}
