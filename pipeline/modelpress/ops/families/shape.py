"""Ops that rearrange a tensor, read its size or change its dtype."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from modelpress.ir.graph import Value
from modelpress.ir.types import DTYPES, Array, Dim, TensorType
from modelpress.ops.dims import (
    Size,
    dim_at,
    dim_of,
    ints,
    require,
    shared_dtype,
    size_keys,
    total,
    unify,
    with_dim,
)
from modelpress.ops.tensors import torch_dtype
from modelpress.ops.trait import Trait

Ints = Sequence[int]
Factor = int | str | Value | tuple[Value, int]
"""A size, a dynamic dimension's name, an opaque integer, or an unknown axis of a given value."""


def _factors(size: Size) -> list[Factor]:
    if isinstance(size, Value) and (node := size.producer):
        if node.op == "mul":
            return _factors(node["input"]) + _factors(node["other"])
        if node.op == "size":
            return [size_keys(node["input"])[node["dim"]]]
    dim = dim_of(size)
    return [size if dim is None else dim]


def _fixed_product(factors: Sequence[Factor | None]) -> int:
    return math.prod(factor for factor in factors if isinstance(factor, int))


def _quotient(dividend: Sequence[Factor], divisor: Sequence[Factor]) -> Dim:
    """Divide two products, if their symbols cancel to leave a size or one name."""
    symbols = Counter(factor for factor in dividend if not isinstance(factor, int))
    symbols.subtract(factor for factor in divisor if not isinstance(factor, int))
    left = [(symbol, power) for symbol, power in symbols.items() if power]
    above, below = _fixed_product(dividend), _fixed_product(divisor)
    require(below != 0, "-1 is ambiguous beside a size of 0")
    if not left:
        require(above % below == 0, f"{above} elements do not divide by {below}")
        return above // below
    symbol, power = left[0]
    is_one_name = len(left) == power == 1 and above == below
    return symbol if is_one_name and isinstance(symbol, str) else None


def infer_reshape(input: Value, shape: Sequence[Size]) -> TensorType:
    dims = [dim_of(size) for size in shape]
    require(dims.count(-1) < 2, "only one size may be -1")
    if -1 in dims:
        free = dims.index(-1)
        given = [f for axis, size in enumerate(shape) if axis != free for f in _factors(size)]
        source, dims[free] = input, None
        # An earlier reshape may have merged symbols that its input still shows apart.
        while True:
            dims[free] = _quotient(size_keys(source), given)
            if dims[free] is not None or not source.producer or source.producer.op != "reshape":
                break
            source = source.producer["input"]
    result = TensorType(input.dtype, tuple(dims))
    if result.is_static and input.type.is_static:
        same_count = _fixed_product(dims) == _fixed_product(input.shape)
        require(same_count, f"{input.type} cannot become {result}")
    return result


def infer_expand(input: Value, size: Sequence[Size]) -> TensorType:
    require(len(size) >= input.rank, f"{input.type} cannot expand to {len(size)} dimensions")

    def expanded(old: Dim, new: Dim) -> Dim:
        if new == -1:
            return old
        return unify([old, new]) if isinstance(old, int) and old != 1 else new

    padded = (1,) * (len(size) - input.rank) + input.shape
    return TensorType(input.dtype, tuple(map(expanded, padded, map(dim_of, size))))


def expand_reference(input: Array, size: Ints) -> Array:
    sizes = enumerate(ints(size), start=-len(size))
    return np.broadcast_to(input, [input.shape[axis] if n == -1 else n for axis, n in sizes])


def infer_repeat(input: Value, repeats: Ints) -> TensorType:
    def repeated(dim: Dim, times: int) -> Dim:
        return dim * times if isinstance(dim, int) else total([dim] * min(times, 2))

    require(len(repeats) == input.rank, f"{input.type} needs {input.rank} repeats")
    return TensorType(input.dtype, tuple(map(repeated, input.shape, repeats)))


def repeat_reference(input: Array, repeats: Ints) -> Array:
    return np.tile(input, repeats)


def infer_permute(input: Value, dims: Ints) -> TensorType:
    require(sorted(dims) == list(range(input.rank)), f"{dims} is no order for {input.type}")
    return TensorType(input.dtype, tuple(input.shape[dim] for dim in dims))


def infer_flip(input: Value, dims: Ints) -> TensorType:
    for dim in dims:
        dim_at(input, dim)
    return input.type


def infer_squeeze(input: Value, dim: int) -> TensorType:
    unify([dim_at(input, dim), 1])
    return with_dim(input, dim)


def squeeze_kernel(input: torch.Tensor, dim: int) -> torch.Tensor:
    # Torch would keep such an axis, and so change the rank that the graph relies on.
    require(input.shape[dim] == 1, f"dimension {dim} has size {input.shape[dim]}, not 1")
    return input.squeeze(dim)


def infer_unsqueeze(input: Value, dim: int) -> TensorType:
    require(0 <= dim <= input.rank, f"{input.type} cannot gain a dimension {dim}")
    return TensorType(input.dtype, (*input.shape[:dim], 1, *input.shape[dim:]))


def infer_cat(tensors: Sequence[Value], dim: int) -> TensorType:
    require(len({tensor.rank for tensor in tensors}) == 1, "the tensors must share a rank")
    dim_at(tensors[0], dim)
    columns = enumerate(zip(*(tensor.shape for tensor in tensors), strict=True))
    shape = tuple(total(dims) if axis == dim else unify(dims) for axis, dims in columns)
    return TensorType(shared_dtype(*tensors), shape)


def infer_split(input: Value, sizes: Sequence[Size], dim: int) -> list[TensorType]:
    dims = [dim_of(size) for size in sizes]
    unify([dim_at(input, dim), total(dims)])
    return [with_dim(input, dim, size) for size in dims]


def split_reference(input: Array, sizes: Ints, dim: int) -> list[Array]:
    require(sum(ints(sizes)) == input.shape[dim], f"the sizes must sum to {input.shape[dim]}")
    return np.split(input, np.cumsum(ints(sizes))[:-1], dim)


def split_kernel(input: torch.Tensor, sizes: Ints, dim: int) -> Sequence[torch.Tensor]:
    return input.split_with_sizes(ints(sizes), dim)


def infer_size(input: Value, dim: int) -> TensorType:
    dim_at(input, dim)
    return TensorType("int64", ())


def infer_to(input: Value, dtype: str) -> TensorType:
    require(dtype in DTYPES, f"a graph cannot hold the dtype {dtype}")
    return TensorType(dtype, input.shape)


def _reshape(input: Any, shape: Ints) -> Any:
    return input.reshape(ints(shape))


rearrangement = partial(Trait, tags=["rearrangement"])
expansion = partial(Trait, tags=["rearrangement", "expansion"])

TRAITS = (
    rearrangement("reshape", _reshape, _reshape, infer_reshape),
    expansion(
        "expand", lambda input, size: input.expand(ints(size)), expand_reference, infer_expand
    ),
    expansion(
        "repeat", lambda input, repeats: input.repeat(repeats), repeat_reference, infer_repeat
    ),
    rearrangement(
        "permute", torch.permute, lambda input, dims: input.transpose(dims), infer_permute
    ),
    rearrangement("flip", torch.flip, lambda input, dims: np.flip(input, tuple(dims)), infer_flip),
    rearrangement("squeeze", squeeze_kernel, lambda input, dim: input.squeeze(dim), infer_squeeze),
    rearrangement(
        "unsqueeze", torch.unsqueeze, lambda input, dim: np.expand_dims(input, dim), infer_unsqueeze
    ),
    rearrangement("cat", torch.cat, lambda tensors, dim: np.concatenate(tensors, dim), infer_cat),
    rearrangement("split", split_kernel, split_reference, infer_split),
    Trait(
        "size",
        lambda input, dim: torch.tensor(input.shape[dim]),
        lambda input, dim: np.array(input.shape[dim], np.int64),
        infer_size,
    ),
    Trait(
        "to",
        lambda input, dtype: input.to(torch_dtype(dtype)),
        lambda input, dtype: input.astype(dtype),
        infer_to,
        tags=["elementwise"],
    ),
)
