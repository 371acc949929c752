"""Reductions and matrix products, of tensors of any rank."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from modelpress.api import Array
from modelpress_plugins.targets.ncnn import layouts
from modelpress_plugins.targets.ncnn.data_movement import move_axis
from modelpress_plugins.targets.ncnn.layers import LARGEST_RANK, Tagged
from modelpress_plugins.targets.ncnn.network import Tensor, expand

REDUCTIONS: dict[str, tuple[int, Any]] = {
    "sum": (0, np.sum),
    "mean": (3, np.mean),
    "amax": (4, np.max),
    "amin": (5, np.min),
    "prod": (6, np.prod),
}
_GLOBAL_POOLING = {"amax": 0, "mean": 1}


def reduce(op: str, x: Tensor, dims: Collection[int]) -> Tensor:
    """The reduced axes stay, with size 1."""
    code, reference = REDUCTIONS[op]
    if x.data is not None:
        return x.net.constant(reference(x.data.astype(np.float32), tuple(dims), keepdims=True))
    shape = tuple(1 if dim in dims else size for dim, size in enumerate(x.shape))
    if shape == x.shape:
        return x
    groups = layouts.grouping(x.shape, x.layout, [dim in dims for dim in range(x.rank)])
    axes = [axis for axis, group in enumerate(groups) if group and group[0] in dims]
    if len(groups) > LARGEST_RANK:
        return reduce(op, reduce(op, x, groups[axes[-1]]), dims)
    blob, layout = x.view(layouts.layout_of(x.shape, groups)), layouts.layout_of(shape, groups)
    if op in _GLOBAL_POOLING and layout[1:] == (1, 1) and 0 not in axes:
        return x.net.layer("Pooling", [blob], layout[:1], {0: _GLOBAL_POOLING[op], 4: 1}, (), shape)
    return x.net.layer("Reduction", [blob], layout, {0: code, 1: 0, 3: axes, 4: 1, 5: 1}, (), shape)


def softmax(x: Tensor, dim: int) -> Tensor:
    return x.through_axis("Softmax", dim, {1: 1}, x.shape[dim])


def dense(x: Tensor, weight: Array, bias: Array | None = None) -> Tensor:
    """x times a constant's transpose, plus a bias."""
    out_features, in_features = weight.shape
    rows, shape = math.prod(x.shape[:-1]), (*x.shape[:-1], out_features)
    if rows == 1:
        params = {0: out_features, 1: int(bias is not None), 2: weight.size}
        weights: list[Any] = [Tagged(weight), *([] if bias is None else [bias])]
        blob = x.view((in_features,))
        return x.net.layer("InnerProduct", [blob], (out_features,), params, weights, shape)
    params = gemm_params(out_features, in_features, bias is not None)
    weights = [Tagged(array) for array in (weight, bias) if array is not None]
    blob = x.view((rows, in_features))
    return x.net.layer("Gemm", [blob], (rows, out_features), params, weights, shape)


def gemm_params(out_features: int, in_features: int, has_bias: bool) -> dict[int, int]:
    """Those of a Gemm that is a linear layer on rows."""
    return {3: 1, 5: 1, 6: 1, 8: out_features, 9: in_features, 10: 4 if has_bias else -1}


def matmul_along(x: Tensor, dim: int, matrix: Array) -> Tensor:
    """Replace an axis by weighted sums along it, one for each row of the matrix."""
    if dim == x.rank - 1:
        return dense(x, matrix)
    rows = x.reshape(math.prod(x.shape[:dim]), x.shape[dim], math.prod(x.shape[dim + 1 :]))
    shape = layouts.replaced(x.shape, dim, len(matrix))
    return matmul(x.net.constant(matrix), rows).reshape(*shape)


def matmul(a: Tensor, b: Tensor, transposed: bool = False) -> Tensor:
    """a times b or, if `transposed`, times b with its last two axes swapped."""
    batch = layouts.broadcast(a.shape[:-2], b.shape[:-2])
    rows, columns = a.shape[-2], b.shape[-2 if transposed else -1]
    shape = (*batch, rows, columns)
    if b.data is not None and math.prod(b.shape[:-2]) == 1:
        matrix = (b if transposed else move_axis(b, -1, -2)).reshape(columns, -1)
        return dense(a, matrix.array).reshape(*shape)
    inputs = []
    for x in (a, b):
        whole = x if math.prod(x.shape[:-2]) == 1 else expand(x, (*batch, *x.shape[-2:]))
        inputs.append(whole.view(layouts.planes(whole.shape, 2)))
    return a.net.layer("MatMul", inputs, layouts.planes(shape, 2), {0: int(transposed)}, (), shape)
