"""Reasoning about sizes that may be symbolic. Every answer is provable, or else None."""

import math
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any

from modelpress.ir.graph import Value
from modelpress.ir.types import Dim, TensorType

Size = int | Value
"""An argument that is an integer, or a value of rank 0 that will hold one."""

Shape = tuple[Dim, ...]


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def dim_of(size: Size) -> Dim:
    """What a size argument is known to be: the output of `size` stands for that dimension."""
    if not isinstance(size, Value):
        return size
    if size.data is not None:
        return int(size.data)
    node = size.producer
    return node["input"].shape[node["dim"]] if node and node.op == "size" else None


def dim_at(input: Value, dim: int) -> Dim:
    require(0 <= dim < input.rank, f"{input.type} has no dimension {dim}")
    return input.shape[dim]


def size_keys(value: Value) -> list[Any]:
    """Each axis's size or name or, as two unknown sizes need not be equal, its place."""
    return [(value, axis) if dim is None else dim for axis, dim in enumerate(value.shape)]


def with_dim(input: Value, dim: int, *sizes: Dim) -> TensorType:
    """The input's type with any number of sizes in place of one dimension."""
    dim_at(input, dim)
    return TensorType(input.dtype, (*input.shape[:dim], *sizes, *input.shape[dim + 1 :]))


def unify(dims: Iterable[Dim]) -> Dim:
    """The most that is known of dimensions which must be equal for the op to run."""
    known = [dim for dim in dims if dim is not None]
    sizes = {dim for dim in known if isinstance(dim, int)}
    require(len(sizes) < 2, f"the sizes {sorted(sizes)} must be equal")
    return next(iter(sizes or known), None)


def may_equal(first: Sequence[Dim], second: Sequence[Dim]) -> bool:
    """Whether two shapes can turn out the same: only their ranks or two fixed sizes conflict."""
    return len(first) == len(second) and all(
        a == b or not (isinstance(a, int) and isinstance(b, int))
        for a, b in zip(first, second, strict=True)
    )


def broadcast(*shapes: Shape) -> Shape:
    columns = zip_longest(*map(reversed, shapes), fillvalue=1)
    return tuple(_broadcast_dim(set(column) - {1}) for column in columns)[::-1]


def _broadcast_dim(dims: set[Dim]) -> Dim:
    if len(dims) < 2:
        return next(iter(dims), 1)
    # A dynamic dimension may turn out to be 1, so only a fixed size decides between several.
    return unify(dim for dim in dims if isinstance(dim, int))


def total(dims: Iterable[Dim]) -> Dim:
    terms = [dim for dim in dims if dim != 0]
    sizes = [dim for dim in terms if isinstance(dim, int)]
    if len(sizes) == len(terms):
        return sum(sizes)
    return terms[0] if len(terms) == 1 else None


def shared_dtype(*operands: Value | None) -> str:
    dtypes = sorted({operand.dtype for operand in operands if operand is not None})
    require(len(dtypes) == 1, f"the operands must share a dtype, and have {dtypes}")
    return dtypes[0]


def join_types(first: TensorType, second: TensorType) -> TensorType:
    """The type of a value that may have either type, such as an output of `if` or `loop`."""
    kinds = {(type.dtype, len(type.shape), type.sequence) for type in (first, second)}
    require(len(kinds) == 1, f"one value cannot be both {first} and {second}")
    shape = tuple(a if a == b else None for a, b in zip(first.shape, second.shape, strict=True))
    return TensorType(first.dtype, shape, first.sequence)


def window_count(
    size: Dim, kernel: Dim, stride: int, padding: int, dilation: int = 1, ceil_mode: bool = False
) -> Dim:
    """How many positions a sliding window takes along one axis."""
    require(stride > 0 and dilation > 0 and padding >= 0, "bad stride, dilation or padding")
    if not isinstance(kernel, int):
        return None
    extent = (kernel - 1) * dilation + 1
    if not isinstance(size, int):
        return size if stride == 1 and extent == 2 * padding + 1 else None
    count = (size + 2 * padding - extent + (stride - 1 if ceil_mode else 0)) // stride + 1
    if ceil_mode and (count - 1) * stride >= size + padding:
        count -= 1  # The last window may not start in the padding.
    require(count > 0, f"a window of {extent} does not fit a size of {size} padded by {padding}")
    return count


def transposed_size(
    size: Dim, kernel: Dim, stride: int, padding: int, dilation: int, output_padding: int = 0
) -> Dim:
    """The size that a transposed convolution gives along one axis."""
    require(stride > 0 and dilation > 0 and padding >= 0, "bad stride, dilation or padding")
    if not isinstance(kernel, int):
        return None
    border = (kernel - 1) * dilation + 1 - 2 * padding + output_padding
    if not isinstance(size, int):
        return size if stride == border == 1 else None
    result = (size - 1) * stride + border
    require(result > 0, f"a padding of {padding} leaves no output")
    return result


def ints(sizes: Sequence[int]) -> list[int]:
    """Size arguments at run time, when some are tensors or arrays of rank 0."""
    return [int(size) for size in sizes]


def element_count(shape: Sequence[Dim]) -> int | None:
    """How many elements the shape has, or None if any of its sizes is not fixed."""
    sizes = [size for size in shape if isinstance(size, int)]
    return math.prod(sizes) if len(sizes) == len(shape) else None
