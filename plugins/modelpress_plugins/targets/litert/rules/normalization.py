"""Batch, layer and group normalization, from means and products."""

from collections.abc import Sequence
from typing import Any

from modelpress_plugins.targets.litert.movement import on_axis, reduced
from modelpress_plugins.targets.litert.network import Network, fixed
from modelpress_plugins.targets.litert.tensors import Tensor


def _standardized(x: Tensor, dims: Sequence[int], eps: float) -> Tensor:
    centred = x - reduced("MEAN", x, dims)
    return centred * (reduced("MEAN", centred * centred, dims) + eps).through("RSQRT")


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def _per_channel(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    return _affine(x, weight and on_axis(weight, 1, x.rank), bias and on_axis(bias, 1, x.rank))


def _batch_norm(
    net: Network,
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor,
    running_var: Tensor,
    eps: float,
) -> Tensor:
    gains = _affine((running_var + eps).through("RSQRT"), weight, None)
    return _per_channel(input, gains, _affine(-running_mean, gains, bias))


def _layer_norm(
    net: Network,
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> Tensor:
    dims = range(input.rank - len(normalized_shape), input.rank)
    return _affine(_standardized(input, dims, eps), weight, bias)


def _group_norm(
    net: Network,
    input: Tensor,
    num_groups: int,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> Tensor:
    (channels,) = fixed(input.shape[1:2], "the channel axis")
    if num_groups in (1, channels):
        normalized = _standardized(input, range(1 + (num_groups > 1), input.rank), eps)
    else:
        groups = input.split_axis(1, num_groups, channels // num_groups)
        normalized = _standardized(groups, range(2, groups.rank), eps).merge_axes(1)
    return _per_channel(normalized, weight, bias)


RULES: dict[str, Any] = {
    "batch_norm": _batch_norm,
    "layer_norm": _layer_norm,
    "group_norm": _group_norm,
}
