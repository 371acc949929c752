"""Pooling. ncnn's ceil mode is not torch's, so windows are always placed by explicit padding."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from modelpress_plugins.targets.ncnn.data_movement import pad_axis, pad_planes, strided
from modelpress_plugins.targets.ncnn.linear_algebra import reduce
from modelpress_plugins.targets.ncnn.network import Network, Tensor, binary
from modelpress_plugins.targets.ncnn.sizes import Size, WindowAxis, is_fixed, window_axes

_MAX, _AVERAGE = 0, 1
_FLOOR_MODE = 1

# The ids of kernel, stride, padding before and padding after, for h and w.
_IDS = ((11, 12, 13, 15), (1, 2, 3, 14))


def _by_planes(x: Tensor, axes: Sequence[Any], pool: Callable[..., Tensor], idle: Any) -> Tensor:
    """Pool up to two axes at once. Maxima and means over a box separate into its axes."""
    if len(axes) == 1:
        result = pool(x.reshape(*x.shape[:-1], 1, x.shape[-1]), idle, *axes)
        return result.reshape(*x.shape[:-1], result.shape[-1])
    x = pool(x, *axes[-2:])
    if len(axes) == 2:
        return x
    result = pool(x.reshape(*x.shape[:-2], math.prod(x.shape[-2:])), axes[0], idle)
    return result.reshape(*result.shape[:-1], *x.shape[-2:])


def _pool(x: Tensor, axes: Sequence[WindowAxis], type: int, counts_padding: bool = False) -> Tensor:
    def pool(x: Tensor, *plane: WindowAxis) -> Tensor:
        if plane == (WindowAxis(), WindowAxis()):
            return x
        params = {0: type, 5: _FLOOR_MODE, 6: int(counts_padding)}
        for ids, axis in zip(_IDS, plane, strict=True):
            params.update(zip(ids, axis, strict=False))
        sizes = tuple(map(WindowAxis.windows, plane, x.shape[-2:]))
        return x.through_planes("Pooling", params, sizes)

    return _by_planes(x, axes, pool, WindowAxis())


def _max_pool(net: Network, input: Tensor, **window: Any) -> Tensor:
    axes = window_axes(**window)
    for dim, axis in enumerate(axes, start=2):
        if axis.dilation > 1:  # Pooling has no dilation.
            count = axis.windows(input.shape[dim])
            padded = pad_axis(input, dim, axis.before, axis.after, value=-math.inf)
            starts = range(0, axis.extent, axis.dilation)
            taps = [strided(padded, dim, start, count, axis.stride) for start in starts]
            input = functools.reduce(functools.partial(binary, "maximum"), taps)
    return _pool(input, [axis if axis.dilation == 1 else WindowAxis() for axis in axes], _MAX)


def _avg_pool(
    net: Network,
    input: Tensor,
    count_include_pad: bool,
    divisor_override: int | None,
    **window: Any,
) -> Tensor:
    axes = window_axes(**window)
    if divisor_override:
        area = math.prod(axis.kernel for axis in axes)
        return _pool(input, axes, _AVERAGE, counts_padding=True) * (area / divisor_override)
    if not count_include_pad or all(axis.after == axis.before for axis in axes):
        return _pool(input, axes, _AVERAGE, count_include_pad)
    # Torch counts the padding that was asked for, and not what ceil mode adds to it.
    if len(axes) == 2:
        input = pad_planes(input, [axis.before for axis in axes for _ in range(2)])
    else:
        for dim, axis in enumerate(axes, start=2):
            input = pad_axis(input, dim, axis.before, axis.before)
    return _pool(input, [a._replace(before=0, after=a.after - a.before) for a in axes], _AVERAGE)


def _adaptive(type: int, reduction: str) -> Callable[..., Tensor]:
    def pool(x: Tensor, *wanted: Size) -> Tensor:
        old = x.shape[-2:]
        sizes = tuple(size if new is None else new for size, new in zip(old, wanted, strict=True))
        if sizes == old:
            return x
        pairs = list(zip(old, sizes, strict=True))
        if is_fixed(*old, *sizes) and not any(size % new for size, new in pairs):
            return _pool(x, [WindowAxis(size // new, size // new) for size, new in pairs], type)
        height, width = (-233 if new == size else int(new) for size, new in pairs)
        return x.through_planes("Pooling", {0: type, 7: 1, 8: width, 18: height}, sizes)

    def rule(net: Network, input: Tensor, output_size: list[Size]) -> Tensor:
        if all(size == 1 for size in output_size):
            return reduce(reduction, input, range(2, input.rank))
        return _by_planes(input, output_size, pool, None)

    return rule


RULES: dict[str, Any] = {
    "max_pool": _max_pool,
    "avg_pool": _avg_pool,
    "adaptive_max_pool": _adaptive(_MAX, "amax"),
    "adaptive_avg_pool": _adaptive(_AVERAGE, "mean"),
}
