"""Normalization."""

import math
from typing import Any

import numpy as np

from modelpress_plugins.targets.ncnn import layouts
from modelpress_plugins.targets.ncnn.elementwise import unary
from modelpress_plugins.targets.ncnn.network import Network, Tensor
from modelpress_plugins.targets.ncnn.sizes import Shape


def _batch_norm(
    net: Network,
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor,
    running_var: Tensor,
    eps: float,
) -> Tensor:
    scale = (weight or 1) * unary("rsqrt", running_var + eps)
    return _per_channel(input, scale, (bias or 0) - running_mean * scale)


def _per_channel(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    """Scale and shift each index of axis 1."""
    if weight and bias and weight.data is not None and bias.data is not None:
        layout, axis = layouts.isolate_axis(x.shape, x.layout, 1)
        if axis == 0:
            arrays = [weight.data, np.zeros_like(weight.data), np.ones_like(weight.data), bias.data]
            return x.through("BatchNorm", {0: len(weight.data), 1: 0.0}, arrays, layout)
    return _affine(x, (-1, *[1] * (x.rank - 2)), weight, bias)


def _affine(x: Tensor, shape: Shape, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x * weight.reshape(*shape) if weight else x
    return x + bias.reshape(*shape) if bias else x


def rows_of(x: Tensor, width: int) -> Shape:
    """A layout whose last axis has this size."""
    return x.layout if x.layout[-1] == width else (math.prod(x.shape) // width, width)


def _constants(weight: Tensor | None, bias: Tensor | None) -> list[np.ndarray]:
    """The weight and the bias, if the layer itself can apply them."""
    if weight is None or weight.data is None or (bias is not None and bias.data is None):
        return []
    return [weight.data, np.zeros_like(weight.data) if bias is None else bias.array]


def _layer_norm(
    net: Network, input: Tensor, normalized_shape: list[int], eps: float, **weights: Tensor | None
) -> Tensor:
    width, affine = int(math.prod(normalized_shape)), _constants(**weights)
    params = {0: width, 1: float(eps), 2: int(bool(affine))}
    result = input.through("LayerNorm", params, affine, rows_of(input, width))
    return result if affine else _affine(result, tuple(normalized_shape), **weights)


def _group_norm(
    net: Network, input: Tensor, num_groups: int, eps: float, **weights: Tensor | None
) -> Tensor:
    """A batch becomes more groups."""
    batch, channels = map(int, input.shape[:2])
    affine = [np.tile(array, batch) for array in _constants(**weights)]
    layout = input.layout
    if len(layout) < 3 or layout[0] != batch * channels:
        layout = (batch * channels, 1, math.prod(input.shape[2:]))
    params = {0: batch * num_groups, 1: batch * channels, 2: float(eps), 3: int(bool(affine))}
    result = input.through("GroupNorm", params, affine, layout)
    return result if affine else _per_channel(result, **weights)


RULES: dict[str, Any] = {
    "batch_norm": _batch_norm,
    "layer_norm": _layer_norm,
    "group_norm": _group_norm,
}
