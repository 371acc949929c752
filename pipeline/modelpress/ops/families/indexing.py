"""Ops that pick elements."""

from functools import partial
from typing import Any

import numpy as np
import torch

from modelpress.ir.graph import Value
from modelpress.ir.types import Array, Dim, TensorType
from modelpress.ops.arguments import arguments_of
from modelpress.ops.dims import Size, dim_at, dim_of, require, shared_dtype, unify, with_dim
from modelpress.ops.trait import Trait

ENDLESS = 2**63 - 1
"""What ATen writes for a slice without an end."""


def _slice_length(size: Dim, start: Size, end: Size | None, step: int) -> Dim:
    require(step > 0, "the step must be positive")
    first, last = dim_of(start), ENDLESS if end is None else dim_of(end)
    if isinstance(size, int) and isinstance(first, int) and isinstance(last, int):
        return len(range(size)[first:last:step])
    return size if first == 0 and step == 1 and last in (ENDLESS, size) else None


def _span(dim: int, start: Any, end: Any, step: int) -> tuple[slice, ...]:
    return (slice(None),) * dim + (slice(int(start), None if end is None else int(end), step),)


def infer_slice(input: Value, dim: int, start: Size, end: Size | None, step: int) -> TensorType:
    return with_dim(input, dim, _slice_length(dim_at(input, dim), start, end, step))


def slice_either(input: Any, **bounds: Any) -> Any:
    """Python's slicing means the same for an array and a tensor."""
    return input[_span(**bounds)]


def infer_slice_scatter(input: Value, src: Value, **bounds: Any) -> TensorType:
    require(src.rank == input.rank, f"{src.type} cannot be written into {input.type}")
    for pair in zip(infer_slice(input, **bounds).shape, src.shape, strict=True):
        unify(pair)
    return TensorType(shared_dtype(input, src), input.shape)


def slice_scatter_reference(input: Array, src: Array, **bounds: Any) -> Array:
    result = input.copy()
    result[_span(**bounds)] = src
    return result


def slice_scatter_kernel(input: torch.Tensor, src: torch.Tensor, **bounds: Any) -> torch.Tensor:
    result = input.clone(memory_format=torch.contiguous_format)
    result[_span(**bounds)] = src
    return result


def infer_select(input: Value, dim: int, index: Size) -> TensorType:
    size, position = dim_at(input, dim), dim_of(index)
    if isinstance(size, int) and isinstance(position, int):
        require(-size <= position < size, f"index {position} is outside a size of {size}")
    return with_dim(input, dim)


def select_reference(input: Array, dim: int, index: int) -> Array:
    return input.take(int(index), dim)


def select_kernel(input: torch.Tensor, dim: int, index: int) -> torch.Tensor:
    return input.select(dim, int(index))


def infer_index_select(input: Value, dim: int, index: Value) -> TensorType:
    return with_dim(input, dim, *index.shape)


def index_select_reference(input: Array, dim: int, index: Array) -> Array:
    return input.take(index, dim)


def index_select_kernel(input: torch.Tensor, dim: int, index: torch.Tensor) -> torch.Tensor:
    flat = index.reshape(-1).long()
    picked = input.index_select(dim, torch.where(flat < 0, flat + input.shape[dim], flat))
    return picked.reshape((*input.shape[:dim], *index.shape, *input.shape[dim + 1 :]))


def infer_gather(input: Value, dim: int, index: Value) -> TensorType:
    dim_at(input, dim)
    require(index.rank == input.rank, f"the index {index.type} must have the rank of {input.type}")
    return TensorType(input.dtype, index.shape)


def gather_reference(input: Array, dim: int, index: Array) -> Array:
    # Unlike take_along_axis, gather crops the other axes to the index's sizes.
    coordinates: list[Array] = list(np.indices(index.shape, sparse=True))
    coordinates[dim] = index
    return input[tuple(coordinates)]


def gather_kernel(input: torch.Tensor, dim: int, index: torch.Tensor) -> torch.Tensor:
    return input.gather(dim, index.long())


def infer_embedding(weight: Value, indices: Value) -> TensorType:
    return with_dim(weight, 0, *indices.shape)


def embedding_reference(weight: Array, indices: Array) -> Array:
    require(indices.min(initial=0) >= 0, "an index is negative")
    return weight.take(indices, 0)


def infer_nonzero(input: Value) -> TensorType:
    return TensorType("int64", (None, input.rank))


def infer_topk(input: Value, k: Size, dim: int, largest: bool) -> list[TensorType]:
    size, count = dim_at(input, dim), dim_of(k)
    if isinstance(size, int) and isinstance(count, int):
        require(0 <= count <= size, f"there are no {count} elements among {size}")
    values = with_dim(input, dim, count)
    return [values, TensorType("int64", values.shape)]


def topk_reference(input: Array, k: int, dim: int, largest: bool) -> list[Array]:
    """Of equal elements the earlier comes first, as in ONNX. ATen promises no order for them."""
    if largest:
        backwards = np.argsort(np.flip(input, dim), dim, stable=True)
        order = input.shape[dim] - 1 - np.flip(backwards, dim)
    else:
        order = np.argsort(input, dim, stable=True)
    indices = order.take(range(int(k)), dim)
    return [np.take_along_axis(input, indices, dim), indices]


def topk_kernel(input: torch.Tensor, k: int, dim: int, largest: bool) -> Any:
    """The same order as the reference's. Everything is sorted only if the best hold a tie."""
    values, indices = input.topk(min(int(k) + 1, input.shape[dim]), dim, largest)
    ranked = values.movedim(dim, 0)
    if not input.is_meta and (ranked[1:] == ranked[:-1]).any():
        values, indices = input.sort(dim=dim, descending=largest, stable=True)
    return [part.narrow(dim, 0, int(k)).contiguous() for part in (values, indices)]


rearrangement = partial(Trait, tags=["rearrangement"])

TRAITS = (
    rearrangement("slice", slice_either, slice_either, infer_slice),
    rearrangement(
        "slice_scatter",
        slice_scatter_kernel,
        slice_scatter_reference,
        infer_slice_scatter,
        arguments=arguments_of(infer_slice, infer_slice_scatter),
    ),
    rearrangement("select", select_kernel, select_reference, infer_select),
    Trait("index_select", index_select_kernel, index_select_reference, infer_index_select),
    Trait("gather", gather_kernel, gather_reference, infer_gather),
    Trait("embedding", torch.embedding, embedding_reference, infer_embedding),
    Trait("nonzero", torch.nonzero, lambda input: np.argwhere(input), infer_nonzero),
    Trait("topk", topk_kernel, topk_reference, infer_topk),
)
