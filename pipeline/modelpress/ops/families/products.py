"""Matrix products and attention."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from modelpress.ir.graph import Value
from modelpress.ir.types import Array, TensorType
from modelpress.ops.dims import broadcast, require, shared_dtype, unify
from modelpress.ops.families.precision import widened
from modelpress.ops.trait import Trait

Sizes = Sequence[int]


def _operand(array: Array) -> Array:
    return widened(array) if array.dtype == np.float16 else array


def infer_linear(input: Value, weight: Value, bias: Value | None) -> TensorType:
    require(input.rank and weight.rank == 2, f"{input.type} does not suit the weight {weight.type}")
    unify([input.shape[-1], weight.shape[1]])
    return TensorType(shared_dtype(input, weight, bias), (*input.shape[:-1], weight.shape[0]))


def linear_reference(input: Array, weight: Array, bias: Array | None) -> Array:
    rows = _operand(input).reshape(math.prod(input.shape[:-1]), input.shape[-1])
    result = (rows @ _operand(weight).T).reshape(*input.shape[:-1], len(weight))
    return (result if bias is None else result + bias).astype(input.dtype, copy=False)


def product_macs(output: Sizes, input: Sizes, **_: Any) -> int:
    return math.prod(output) * input[-1]


def infer_matmul(input: Value, other: Value) -> TensorType:
    require(min(input.rank, other.rank) >= 2, "both operands need a rank of 2 or more")
    unify([input.shape[-1], other.shape[-2]])
    batch = broadcast(input.shape[:-2], other.shape[:-2])
    return TensorType(shared_dtype(input, other), (*batch, input.shape[-2], other.shape[-1]))


def matmul_reference(input: Array, other: Array) -> Array:
    return (_operand(input) @ _operand(other)).astype(input.dtype, copy=False)


def infer_attention(
    query: Value, key: Value, value: Value, attn_mask: Value | None, scale: float
) -> TensorType:
    require(query.rank == key.rank == value.rank == 4, "query, key and value must have rank 4")
    unify([query.shape[3], key.shape[3]])
    unify([key.shape[2], value.shape[2]])
    batch = broadcast(query.shape[:2], key.shape[:2], value.shape[:2])
    dtype = shared_dtype(query, key, value, attn_mask)
    return TensorType(dtype, (*batch, query.shape[2], value.shape[3]))


def attention_reference(
    query: Array, key: Array, value: Array, attn_mask: Array | None, scale: float
) -> Array:
    scores = widened(query) @ widened(key).swapaxes(-1, -2) * scale
    if attn_mask is not None:
        scores = scores + attn_mask
    peak = scores.max(axis=-1, keepdims=True, initial=-np.inf)
    masked = np.isneginf(peak)
    weights = np.exp(scores - np.where(masked, 0, peak))
    weights /= np.where(masked, 1, weights.sum(axis=-1, keepdims=True))
    return (weights @ widened(value)).astype(query.dtype, copy=False)


def attention_kernel(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None,
    scale: float,
) -> torch.Tensor:
    mask = None if attn_mask is None else torch.atleast_2d(attn_mask)
    return functional.scaled_dot_product_attention(query, key, value, mask, scale=scale)


def attention_macs(output: Sizes, key: Sizes, **_: Any) -> int:
    return math.prod(output[:3]) * key[2] * (key[3] + output[3])


TRAITS = (
    Trait(
        "linear",
        functional.linear,
        linear_reference,
        infer_linear,
        product_macs,
        tags=["product", "weighted"],
    ),
    Trait("matmul", torch.matmul, matmul_reference, infer_matmul, product_macs, tags=["product"]),
    Trait(
        "scaled_dot_product_attention",
        attention_kernel,
        attention_reference,
        infer_attention,
        attention_macs,
        tags=["attention"],
    ),
)
