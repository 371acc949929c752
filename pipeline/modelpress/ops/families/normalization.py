"""Batch, layer and group normalization, as at inference."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from modelpress.ir.graph import Value
from modelpress.ir.types import Array, TensorType
from modelpress.ops.dims import dim_at, require, unify
from modelpress.ops.families.precision import in_float
from modelpress.ops.trait import Trait


def _standardize(x: Array, axes: tuple[int, ...], eps: float) -> Array:
    centred = x - x.mean(axis=axes, keepdims=True, dtype=np.float64).astype(x.dtype)
    variance = np.square(centred).mean(axis=axes, keepdims=True, dtype=np.float64)
    return centred / np.sqrt(variance + eps).astype(x.dtype)


def _affine(x: Array, weight: Array | None, bias: Array | None, shape: Sequence[int]) -> Array:
    x = x if weight is None else x * weight.reshape(shape)
    return x if bias is None else x + bias.reshape(shape)


def _channel_shape(x: Array) -> list[int]:
    return [-1] + [1] * (x.ndim - 2)


def infer_batch_norm(input: Value, running_mean: Value, **_: Any) -> TensorType:
    unify([dim_at(input, 1), dim_at(running_mean, 0)])
    return input.type


@in_float
def batch_norm_reference(
    input: Array,
    weight: Array | None,
    bias: Array | None,
    running_mean: Array,
    running_var: Array,
    eps: float,
) -> Array:
    shape = _channel_shape(input)
    deviation = np.sqrt(running_var.astype(input.dtype) + eps)
    normalized = (input - running_mean.reshape(shape)) / deviation.reshape(shape)
    return _affine(normalized, weight, bias, shape)


def batch_norm_kernel(
    input: torch.Tensor, running_mean: torch.Tensor, running_var: torch.Tensor, **args: Any
) -> torch.Tensor:
    # Statistics are not trained, even by a caller that asks for every constant's gradient.
    return functional.batch_norm(input, running_mean.detach(), running_var.detach(), **args)


def infer_layer_norm(input: Value, normalized_shape: Sequence[int], **_: Any) -> TensorType:
    require(0 < len(normalized_shape) <= input.rank, f"{input.type} lacks {normalized_shape}")
    for pair in zip(reversed(input.shape), reversed(normalized_shape), strict=False):
        unify(pair)
    return input.type


@in_float
def layer_norm_reference(
    input: Array,
    normalized_shape: Sequence[int],
    weight: Array | None,
    bias: Array | None,
    eps: float,
) -> Array:
    axes = tuple(range(-len(normalized_shape), 0))
    return _affine(_standardize(input, axes, eps), weight, bias, normalized_shape)


def infer_group_norm(input: Value, num_groups: int, **_: Any) -> TensorType:
    channels = dim_at(input, 1)
    if isinstance(channels, int):
        require(channels % num_groups == 0, f"{channels} channels are not {num_groups} groups")
    return input.type


@in_float
def group_norm_reference(
    input: Array, num_groups: int, weight: Array | None, bias: Array | None, eps: float
) -> Array:
    groups = input.reshape(len(input), num_groups, math.prod(input.shape[1:]) // num_groups)
    normalized = _standardize(groups, (2,), eps).reshape(input.shape)
    return _affine(normalized, weight, bias, _channel_shape(input))


TRAITS = (
    Trait("batch_norm", batch_norm_kernel, batch_norm_reference, infer_batch_norm),
    Trait("layer_norm", functional.layer_norm, layer_norm_reference, infer_layer_norm),
    Trait("group_norm", torch.group_norm, group_norm_reference, infer_group_norm),
)
