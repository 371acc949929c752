"""The tensors that rules compute with: the source's axes, over memory in any order.

A `permute` only changes the order, and most ops work in whichever order they find. So a tensor is
transposed only for an operator that needs it, and a convolution's result stays channels-last.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from modelpress.api import Array
from modelpress_plugins.targets.litert.layouts import (
    Order,
    broadcast,
    fixed_count,
    in_order,
    order_after_reshape,
    replaced,
    without_axes,
)
from modelpress_plugins.targets.litert.network import Network, resolved
from modelpress_plugins.targets.litert.operators import Operand, Shape

_PREDICATES: dict[str, Callable[..., Any]] = {
    "EQUAL": np.equal,
    "NOT_EQUAL": np.not_equal,
    "LESS": np.less,
    "LESS_EQUAL": np.less_equal,
    "GREATER": np.greater,
    "GREATER_EQUAL": np.greater_equal,
}
_ON_CONSTANTS: dict[str, Callable[..., Any]] = _PREDICATES | {
    "ADD": np.add,
    "SUB": np.subtract,
    "MUL": np.multiply,
    "DIV": np.divide,
    "FLOOR_DIV": np.floor_divide,
    "FLOOR_MOD": np.remainder,
    "MAXIMUM": np.maximum,
    "MINIMUM": np.minimum,
    "SELECT_V2": np.where,
    "CAST": np.asarray,
    "ABS": np.abs,
    "NEG": np.negative,
    "FLOOR": np.floor,
    "RSQRT": lambda x: 1 / np.sqrt(x),
}
_BROADCAST_AXES = dict.fromkeys(("ADD", "SUB", "MUL", "DIV", "MAXIMUM", "MINIMUM"), 5)
"""The other kernels broadcast over four."""


def _operator(code: str, reflected: bool = False) -> Callable[[Tensor, Any], Tensor]:
    return lambda x, other: elementwise(code, *((other, x) if reflected else (x, other)))


@dataclass(frozen=True, eq=False)
class Tensor:
    net: Network
    operand: Operand
    order: Order

    @classmethod
    def of(cls, net: Network, operand: Operand) -> Tensor:
        """The tensor whose axes lie in the source's order."""
        return cls(net, operand, tuple(range(len(operand.shape))))

    @property
    def shape(self) -> Shape:
        return in_order(self.operand.shape, map(self.order.index, range(self.rank)))

    @property
    def rank(self) -> int:
        return len(self.order)

    @property
    def dtype(self) -> str:
        return self.operand.dtype

    @property
    def data(self) -> Array | None:
        """A constant's array."""
        return None if self.operand.data is None else self.arranged().data

    def size(self, axis: int) -> Size:
        size = self.net.size(self.operand, self.order.index(axis % self.rank))
        return size if isinstance(size, int) else Tensor.of(self.net, size)

    def sizes(self) -> list[Size]:
        return [self.size(axis) for axis in range(self.rank)]

    def arranged(self, order: Sequence[int] | None = None) -> Operand:
        """The file's tensor with the axes in this order, by default the source's."""
        axes = range(self.rank) if order is None else order
        return self.net.transposed(self.operand, [self.order.index(axis) for axis in axes])

    def holding(self, operand: Operand) -> Tensor:
        """Another tensor in the same order."""
        return Tensor(self.net, operand, self.order)

    def constant(self, data: Any, dtype: str | None = None) -> Tensor:
        """By default it has this tensor's dtype."""
        return Tensor.of(self.net, self.net.constant(data, dtype or self.dtype))

    def permute(self, *dims: int) -> Tensor:
        return Tensor(self.net, self.operand, tuple(map(dims.index, self.order)))

    def move(self, axis: int, to: int) -> Tensor:
        dims = [other for other in range(self.rank) if other != axis % self.rank]
        dims.insert(to % self.rank, axis % self.rank)
        return self.permute(*dims)

    def reshape(self, *sizes: Size) -> Tensor:
        order = order_after_reshape(self.shape, self.order, resolved(self.shape, sizes))
        if order is None:
            return Tensor.of(self.net, self.net.reshaped(self.arranged(), sizes))
        return Tensor(self.net, self.net.reshaped(self.operand, in_order(sizes, order)), order)

    def split_axis(self, axis: int, *sizes: Size) -> Tensor:
        """Put any number of axes in the place of one, which never moves an element."""
        at, count = self.order.index(axis), len(sizes)
        order = [other + (count - 1) * (other > axis) for other in self.order]
        stored = replaced(in_order(self.sizes(), self.order), at, *sizes)
        operand = self.net.reshaped(self.operand, stored)
        return Tensor(self.net, operand, replaced(order, at, *range(axis, axis + count)))

    def merge_axes(self, axis: int, count: int = 2) -> Tensor:
        axes, sizes = list(range(axis, axis + count)), self.sizes()
        kept = [other for other in self.order if other not in axes[1:]]
        order = without_axes(self.order, axes[1:])
        sizes[axis : axis + count] = [product(in_order(sizes, axes))]
        source = self.arranged(replaced(kept, kept.index(axis), *axes))
        return Tensor(self.net, self.net.reshaped(source, in_order(sizes, order)), order)

    def unsqueeze(self, axis: int) -> Tensor:
        sizes = self.sizes()
        if self.shape.count(None) <= 1:
            return self.reshape(*sizes[:axis], 1, *sizes[axis:])
        if axis == self.rank:
            return self.split_axis(axis - 1, sizes[-1], 1)
        return self.split_axis(axis, 1, sizes[axis])

    def squeeze(self, axis: int) -> Tensor:
        return self.split_axis(axis)

    def with_rank(self, rank: int) -> Tensor:
        """With leading axes of one element, as broadcasting adds them."""
        added = rank - self.rank
        if not added:
            return self
        operand = self.net.reshaped(
            self.operand, [1] * added + [*in_order(self.sizes(), self.order)]
        )
        return Tensor(self.net, operand, (*range(added), *(axis + added for axis in self.order)))

    def to(self, dtype: str) -> Tensor:
        if dtype == self.dtype:
            return self
        cast = self.operand.made_by("CAST")
        if cast and (cast.inputs[0].dtype, self.dtype) == (dtype, "int64") and dtype == "int32":
            return self.holding(cast.inputs[0])
        return elementwise("CAST", self, dtype=dtype)

    def through(self, code: str, *others: Any, **options: Any) -> Tensor:
        """Add an elementwise operator. Further operands are tensors or numbers, and broadcast."""
        return elementwise(code, self, *others, **options)

    def clip(self, low: Any, high: Any) -> Tensor:
        x = self if low is None else self.through("MAXIMUM", low)
        return x if high is None else x.through("MINIMUM", high)

    __add__, __radd__ = _operator("ADD"), _operator("ADD")
    __sub__, __rsub__ = _operator("SUB"), _operator("SUB", reflected=True)
    __mul__, __rmul__ = _operator("MUL"), _operator("MUL")
    __truediv__, __rtruediv__ = _operator("DIV"), _operator("DIV", reflected=True)
    __floordiv__, __mod__ = _operator("FLOOR_DIV"), _operator("FLOOR_MOD")
    __lt__, __le__ = _operator("LESS"), _operator("LESS_EQUAL")
    __gt__, __ge__ = _operator("GREATER"), _operator("GREATER_EQUAL")

    def __neg__(self) -> Tensor:
        return self.through("NEG")

    def __abs__(self) -> Tensor:
        return self.through("ABS") if self.dtype == "float32" else self.clip(-self, None)


Size: TypeAlias = int | Tensor
"""A number, or an int32 tensor of rank 0 that will hold one."""


def where(condition: Tensor, chosen: Any, other: Any) -> Tensor:
    """At least one of the two must be a tensor."""
    return elementwise("SELECT_V2", condition, chosen, other)


def leading(tensors: Sequence[Tensor]) -> Tensor:
    """The one whose order the others should take: the largest, or of equals a channels-last one."""

    def weight(x: Tensor) -> tuple[bool, int, int, bool]:
        is_moved = list(x.order) != sorted(x.order)
        return x.operand.data is None, x.shape.count(None), fixed_count(x.shape), is_moved

    return max(tensors, key=weight)


def elementwise(code: str, *items: Any, dtype: str | None = None, **options: Any) -> Tensor:
    last = [item for item in items if isinstance(item, Tensor)][-1]
    tensors = [item if isinstance(item, Tensor) else last.constant(item) for item in items]
    dtype = dtype or ("bool" if code in _PREDICATES else last.dtype)
    if code in _ON_CONSTANTS and all(x.operand.data is not None for x in tensors):
        with np.errstate(all="ignore"):
            return last.constant(_ON_CONSTANTS[code](*(x.data for x in tensors)), dtype)
    rank = max(x.rank for x in tensors)
    tensors = [x.with_rank(rank) if x.rank else x for x in tensors]
    first = leading([x for x in tensors if x.rank == rank])
    operands = [x.arranged(first.order) if x.rank else x.operand for x in tensors]
    net, shape = first.net, broadcast([operand.shape for operand in operands])
    if len(operands) > 1 and rank > _BROADCAST_AXES.get(code, 4) and None not in shape:
        operands = _in_four_axes(net, operands, shape)
        merged = broadcast([operand.shape for operand in operands])
        return first.holding(net.reshaped(net.op(code, operands, merged, dtype, **options), shape))
    return first.holding(net.op(code, operands, shape, dtype, **options))


def _in_four_axes(net: Network, operands: Sequence[Operand], shape: Shape) -> list[Operand]:
    """Merge neighbouring axes that broadcast alike. If too many remain, broadcast beforehand."""
    shapes = [operand.shape or (1,) * len(shape) for operand in operands]
    long = [axis for axis, size in enumerate(shape) if size != 1]
    alike = itertools.groupby(long, lambda axis: [own[axis] == 1 for own in shapes])
    groups = [list(axes) for _, axes in alike]
    if len(groups) > 4:
        whole = [
            x if x.shape == shape else net.op("BROADCAST_TO", [x, shape], shape) for x in operands
        ]
        return [net.reshaped(x, [-1]) for x in whole]
    return [
        net.reshaped(x, [fixed_count(in_order(own, axes)) for axes in groups]) if x.shape else x
        for x, own in zip(operands, shapes, strict=True)
    ]


def product(sizes: Sequence[Size]) -> Size:
    known = math.prod(size for size in sizes if isinstance(size, int))
    computed = [size for size in sizes if isinstance(size, Tensor)]
    return functools.reduce(lambda a, b: a * b, computed + [known] * (known != 1 or not computed))


def known(size: Size) -> int | None:
    return size if isinstance(size, int) else None


def before_reshapes(x: Tensor, apply: Callable[[Operand], Operand]) -> Tensor:
    """Apply an elementwise step before a reshape that made `x`, where it can fuse with a layer."""
    reshape = x.operand.made_by("RESHAPE")
    if reshape is None:
        return x.holding(apply(x.operand))
    source, sizes = reshape.inputs
    return x.holding(x.net.op("RESHAPE", [apply(source), sizes], x.operand.shape))
