"""Interpolation, padding and sampling."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from modelpress.api import Array, Builder, Graph, execute
from modelpress_plugins.targets.ncnn import layouts
from modelpress_plugins.targets.ncnn.data_movement import (
    PERMUTED_GRID,
    concat,
    move_axis,
    pad_axis,
    pad_planes,
    split,
    take,
)
from modelpress_plugins.targets.ncnn.elementwise import unary
from modelpress_plugins.targets.ncnn.linear_algebra import matmul, matmul_along
from modelpress_plugins.targets.ncnn.network import Network, Tensor
from modelpress_plugins.targets.ncnn.sizes import Inexpressible, NeedsFixedSize, Size, is_fixed

_INTERP_TYPES = {"nearest": 1, "linear": 2, "cubic": 3}
_NEAREST, _BICUBIC, _BORDER, _REFLECTION = 1, 2, 1, 2  # Torch's codes for grid_sample.
_SMALLEST_INPUT = {"nearest": 1, "linear": 2, "cubic": 4}
"""Interp reads outside an axis that is shorter."""


def _interpolate(
    net: Network,
    input: Tensor,
    size: list[Size],
    scales: list[float] | None,
    mode: str,
    align_corners: bool,
) -> Tensor:
    old = input.shape[2:]
    if scales and all(float(scale).is_integer() for scale in scales):
        size, scales = [n * int(scale) for n, scale in zip(old, scales, strict=True)], None
    if not is_fixed(*old) or not all(isinstance(new, int) for new in size):
        return _interpolate_dynamic(input, size, scales, mode, align_corners)
    measure = _nearest_matrices if mode.startswith("nearest") else _matrices
    matrices = measure(old, size, _as_function("interpolate", "input", "size", net.node.args))
    is_native = (
        len(size) <= 2
        and mode in _INTERP_TYPES
        and all(n >= _SMALLEST_INPUT[mode] for n in old)
        and not (align_corners and 1 in size)
        and all(_interp_agrees(matrix, scales, axis, mode) for axis, matrix in enumerate(matrices))
    )
    if is_native and (len(size) == 2 or mode == "nearest"):
        return _interp(input, size, mode, align_corners)
    return _resize_by_axis(input, matrices)


def _interp_agrees(matrix: Array, scales: list[float] | None, axis: int, mode: str) -> bool:
    """Interp maps coordinates by the ratio of the sizes, where torch may use the given scale."""
    new, old = matrix.shape
    if mode != "nearest":
        return scales is None or abs(old * scales[axis] - new) < 1e-9
    # Its float32 step may come from a division or from a reciprocal, as the compiler chose.
    steps = np.float32(old) / np.float32(new), np.float32(old) * (1 / np.float32(new))
    picks = [(np.arange(new, dtype=np.float32) * step).astype(np.int64) for step in steps]
    return all(np.array_equal(matrix.argmax(1), pick.clip(max=old - 1)) for pick in picks)


def _interpolate_dynamic(
    x: Tensor, size: list[Size], scales: list[float] | None, mode: str, align_corners: bool
) -> Tensor:
    if scales is None and not any(isinstance(new, Tensor) for new in size):
        if mode == "linear" and len(size) == 2:
            return _interp(x, size, mode, align_corners)
        ratios = [new // old for new, old in zip(size, x.shape[2:], strict=True)]
        is_whole = [ratio * old for ratio, old in zip(ratios, x.shape[2:], strict=True)] == size
        if mode.startswith("nearest") and is_whole and is_fixed(*ratios):
            if len(size) == 2 and all(ratio.bit_count() == 1 for ratio in ratios):
                params = {0: 1, 1: 1.0 * ratios[0], 2: 1.0 * ratios[1]}
                return x.through_planes("Interp", params, tuple(size))
            for dim, ratio in enumerate(ratios, start=2):
                spread = x.reshape(*layouts.replaced(x.shape, dim, x.shape[dim], 1))
                repeated = concat([spread] * ratio, dim + 1)
                x = repeated.reshape(*layouts.replaced(x.shape, dim, x.shape[dim] * ratio))
            return x
    raise NeedsFixedSize("at dynamic sizes it would not pick torch's pixels")


def _interp(x: Tensor, size: Sequence[Size], mode: str, align_corners: bool) -> Tensor:
    shape = (*x.shape[:2], *size)
    inputs, layout = [x.view(layouts.planes(x.shape, len(size)))], layouts.planes(shape, len(size))
    params: dict[int, Any] = {0: _INTERP_TYPES[mode], 6: int(bool(align_corners))}
    if is_fixed(*size):
        params |= {3: layout[1], 4: layout[2]}
    else:
        params[9] = x.net.expression(layout[:0:-1], inputs)
    return x.net.layer("Interp", inputs, layout, params, shape=shape)


def _resize_by_axis(x: Tensor, matrices: Sequence[Array]) -> Tensor:
    for dim, matrix in enumerate(matrices, start=2):
        if np.isin(matrix, (0, 1)).all():
            x = take(x, dim, x.net.constant(matrix.argmax(1)))
        else:
            x = matmul_along(x, dim, matrix)
    return x


def _matrices(old: Sequence[int], new: Sequence[Size], resize: Callable[..., Array]) -> list[Array]:
    """What torch does along each axis, as a (new, old) matrix: its result for the unit vectors."""
    matrices = []
    for axis, size in enumerate(old):
        # Other axes are constant and short, and change their size only if the real ones do.
        others = [(1, 1 + (a != b)) for a, b in zip(old, new, strict=True)]
        sizes, wanted = zip(*layouts.replaced(tuple(others), axis, (size, new[axis])), strict=True)
        result: Any = resize(np.eye(size, dtype=np.float32).reshape(1, size, *sizes), list(wanted))
        line = layouts.replaced((0,) * len(old), axis, slice(None))
        matrices.append(np.ascontiguousarray(result[0, :, *line].T))
    return matrices


def _nearest_matrices(
    old: Sequence[int], new: Sequence[Size], resize: Callable[..., Array]
) -> list[Array]:
    """The same for picking pixels, at the real sizes, by which torch chooses among its kernels."""
    picked: Any = resize(np.indices(old, np.float32)[None], list(new))[0].astype(np.int64)
    lines = [layouts.replaced((0,) * len(old), axis, slice(None)) for axis in range(len(old))]
    sources = [picked[axis][line] for axis, line in enumerate(lines)]
    return [np.eye(size, dtype=np.float32)[rows] for size, rows in zip(old, sources, strict=True)]


def _as_function(
    op: str, subject: str, size: str, settings: Mapping[str, Any]
) -> Callable[..., Array]:
    """An op as a function of two of its arguments."""

    def resize(array: Array, wanted: list[int]) -> Array:
        graph = Graph()
        args = {**settings, subject: graph.constant(array), size: wanted}
        graph.outputs = Builder(graph).ops(op, **args)
        return execute(graph, [])[0]

    return resize


def _antialiased(
    net: Network, input: Tensor, scale_factors: list[float] | None, **_: Any
) -> Tensor:
    """The op is not Interp's, but it too works along one axis at a time."""
    old, new = list(map(int, input.shape[2:])), net.node.output.shape[2:]
    if not all(isinstance(size, int) for size in new):
        raise NeedsFixedSize("its output size is known only when it runs")
    op = net.node.op.removesuffix(".vec")
    scales = dict(zip(("scales_h", "scales_w"), scale_factors or (None, None), strict=True))
    settings = {"align_corners": net.node["align_corners"], **scales}
    resize = _as_function(op, "self", "output_size", settings)
    return _resize_by_axis(input, _matrices(old, new, resize))


def _pad(net: Network, input: Tensor, pad: list[Size], mode: str, value: float | None) -> Tensor:
    if len(pad) >= 4 and mode != "circular" and is_fixed(*pad[:4]):
        input = pad_planes(input, [*pad[2:4], *pad[:2]], mode, value or 0.0)
        pad = [0, 0, 0, 0, *pad[4:]]
    for back, (before, after) in enumerate(zip(pad[::2], pad[1::2], strict=True), start=1):
        input = pad_axis(input, input.rank - back, before, after, mode, value or 0.0)
    return input


def _grid_sample(
    net: Network,
    input: Tensor,
    grid: Tensor,
    interpolation_mode: int,
    padding_mode: int,
    align_corners: bool,
) -> Tensor:
    if padding_mode == _REFLECTION:
        if interpolation_mode == _BICUBIC and min(input.shape[2:]) < _SMALLEST_INPUT["cubic"]:
            raise Inexpressible("it reflects only once, and this image is too small for that")
        # GridSample reflects only once: bring the points within -1 and 1 first.
        grid = unary("abs", grid - 3 - 4 * unary("floor", (grid - 1) * 0.25)) - 1
    if interpolation_mode == _NEAREST:
        grid, align_corners = _pixel_centres(grid, input.shape[:1:-1], align_corners), False
        padding_mode = min(padding_mode, _BORDER)
    params = {0: interpolation_mode + 1, 1: padding_mode + 1, 2: int(align_corners)}
    layout, ones = (input.shape[1], *grid.shape[1:-1]), [1] * int(input.shape[0])
    if not (is_fixed(grid.shape[1]) and grid.shape[1] >= grid.shape[-1]):
        grid, params[PERMUTED_GRID] = move_axis(grid, -1, 1), 1
    results = []
    for image, points in zip(split(input, 0, ones), split(grid, 0, ones), strict=True):
        blobs = [tensor.view(tensor.shape[1:]) for tensor in (image, points)]
        results.append(net.layer("GridSample", blobs, layout, params, shape=(1, *layout)))
    return concat(results, 0)


def _pixel_centres(grid: Tensor, sizes: Sequence[Size], align_corners: bool) -> Tensor:
    """GridSample rounds halves up, and torch to even, so points move to torch's pixels first."""
    lengths = concat([grid.net.number(size).reshape(1) for size in sizes], 0)
    doubled = (grid + 1) * (lengths - 1) if align_corners else (grid + 1) * lengths - 1
    return (2 * unary("round", doubled * 0.5) + 1) / lengths - 1


def _affine_grid(net: Network, theta: Tensor, size: list[int], align_corners: bool) -> Tensor:
    """Apply each matrix to the points (x, y, ..., 1), which run from -1 to 1."""
    if any(isinstance(n, Tensor) for n in size[2:]):
        raise NeedsFixedSize("the grid's size is dynamic")
    batch, sizes = theta.shape[0], size[2:]
    ends = [(n - 1) / n if n == 1 or not align_corners else 1 for n in sizes]
    lines = [np.linspace(-end, end, n) for end, n in zip(ends, sizes, strict=True)]
    points = np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(sizes)], -1)
    grid = matmul(net.constant(points).reshape(-1, len(sizes) + 1), theta, transposed=True)
    return grid.reshape(batch, *sizes, len(sizes))


RULES: dict[str, Any] = {
    "aten::affine_grid_generator": _affine_grid,
    "interpolate": _interpolate,
    "aten::_upsample_bilinear2d_aa.vec": _antialiased,
    "aten::_upsample_bicubic2d_aa.vec": _antialiased,
    "pad": _pad,
    **{f"aten::grid_sampler{suffix}": _grid_sample for suffix in ("", "_2d", "_3d")},
}
