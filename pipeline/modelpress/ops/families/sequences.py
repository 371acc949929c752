"""Lists of tensors whose length depends on the input. At run time they are Python lists."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from modelpress.ir.graph import Value
from modelpress.ir.types import Array, TensorType
from modelpress.ops.dims import Size, join_types, require, with_dim
from modelpress.ops.trait import Trait


def _list_of(tensor: Value) -> TensorType:
    return replace(tensor.type, sequence=True)


def infer_sequence(tensors: Sequence[Value], dtype: str, rank: int) -> TensorType:
    loosest = TensorType(dtype, (None,) * rank, sequence=True)
    result = functools.reduce(join_types, map(_list_of, tensors)) if tensors else loosest
    join_types(result, loosest)
    return result


def sequence(tensors: Sequence[Any], dtype: str, rank: int) -> list[Any]:
    return list(tensors)


def infer_append(input: Value, tensor: Value) -> TensorType:
    return join_types(input.type, _list_of(tensor))


def append(input: Sequence[Any], tensor: Any) -> list[Any]:
    return [*input, tensor]


def infer_get(input: Value, index: Size) -> TensorType:
    return replace(input.type, sequence=False)


def get(input: Sequence[Any], index: int) -> Any:
    return input[int(index)]


def infer_length(input: Value) -> TensorType:
    return TensorType("int64", ())


def length(input: Sequence[Array]) -> Array:
    return np.array(len(input), np.int64)


def infer_cat(input: Value, dim: int, stack: bool) -> TensorType:
    if not stack:
        return with_dim(input, dim, None)
    require(0 <= dim <= input.rank, f"a {input.type} cannot be stacked along {dim}")
    return TensorType(input.dtype, (*input.shape[:dim], None, *input.shape[dim:]))


def cat_reference(input: list[Array], dim: int, stack: bool) -> Array:
    return np.stack(input, dim) if stack else np.concatenate(input, dim)


def cat_kernel(input: list[torch.Tensor], dim: int, stack: bool) -> torch.Tensor:
    return torch.stack(input, dim) if stack else torch.cat(input, dim)


TRAITS = (
    Trait("sequence", sequence, sequence, infer_sequence),
    Trait("sequence_append", append, append, infer_append),
    Trait("sequence_get", get, get, infer_get),
    Trait("sequence_length", lambda input: torch.tensor(len(input)), length, infer_length),
    Trait("sequence_cat", cat_kernel, cat_reference, infer_cat),
)
