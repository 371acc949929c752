"""What rules write canonical ops with: dtype promotion, sizes, and the block being filled."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from modelpress.aten.emitting.scalars import KINDS, Number, Scalar, dtype_of
from modelpress.aten.emitting.size_bounds import broadcast_type
from modelpress.aten.errors import NoRule
from modelpress.ir.graph import Block, Graph, Node, Value, values_in
from modelpress.ir.nests import map_instances
from modelpress.ir.types import Array, ModuleCall
from modelpress.ops.builder import Builder
from modelpress.ops.executor import run_node
from modelpress.ops.tensors import dtype_name, to_numpy, torch_dtype
from modelpress.passes.given_scales import WeightGrid

Operand = Value | Number

_SIZE_ARGUMENTS = {"size", "shape", "sizes", "pad", "start", "end", "index", "k"}
"""The arguments of canonical ops that may hold run-time integers."""


def is_float(dtype: str) -> bool:
    return dtype.startswith("float")


def axis(dim: Any, rank: int) -> int:
    """A dimension counted from the front."""
    if not isinstance(dim, int):
        raise NoRule("the dimension is known only at run time")
    if not -max(rank, 1) <= dim < max(rank, 1):
        raise ValueError(f"a tensor of rank {rank} has no dimension {dim}")
    return dim % max(rank, 1)


def promoted(first: Operand, second: Operand) -> str:
    """The dtype in which torch combines two operands."""

    def stand_in(operand: Operand) -> Any:
        if isinstance(operand, Value):
            return torch.empty((1,) * min(operand.rank, 1), dtype=torch_dtype(operand.dtype))
        return KINDS[dtype_of(operand)](1)

    return dtype_name(torch.result_type(stand_in(first), stand_in(second)))


def has_scalar(item: Any) -> bool:
    return any(map(has_scalar, item)) if isinstance(item, list) else isinstance(item, Scalar)


def unwrapped(item: Any) -> Any:
    """Arguments as a node holds them: each run-time number as its value."""
    return map_instances(Scalar, lambda number: number.value, item)


class Emitter:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.blocks: list[Block] = [graph]
        self.scope: tuple[ModuleCall, ...] = ()
        self.consulted: set[Value] = set()
        """The constants whose content went into a literal, and so left no trace in the graph."""
        self._fixed: dict[Value, int] = {}
        """The values computed from constants alone, in order."""
        self.weight_grids: dict[Value, WeightGrid] = {}
        """The constants that the model itself rounds, each with its grid."""
        self.named_sizes: dict[str, Scalar] = {}
        for value in graph.inputs:
            for dim, name in enumerate(value.shape):
                if isinstance(name, str) and name not in self.named_sizes:
                    self.named_sizes[name] = Scalar(self, self.op("size", input=value, dim=dim))

    @property
    def builder(self) -> Builder:
        return Builder(self.blocks[-1], scope=self.scope)

    @contextmanager
    def inside(self, block: Block) -> Iterator[Block]:
        self.blocks.append(block)
        try:
            yield block
        finally:
            self.blocks.pop()

    def splice(self, block: Block) -> None:
        """Move a block's nodes to the end of the one being filled."""
        for node in block.nodes:
            self.blocks[-1].insert(node)

    def is_visible(self, value: Value) -> bool:
        return value.producer is None or value.producer.block in self.blocks

    def op(self, op: str, /, **args: Any) -> Value:
        (output,) = self.ops(op, **args)
        return output

    def ops(self, op: str, /, **args: Any) -> list[Value]:
        for name in args.keys() - _SIZE_ARGUMENTS if "::" not in op else ():
            if has_scalar(args[name]):
                raise NoRule("one of its settings is known only at run time")
        args = unwrapped(args)
        outputs = self.builder.ops(op, **args)
        if all(value.data is not None or value in self._fixed for value in values_in(args)):
            self._fixed.update(dict.fromkeys(outputs, len(self._fixed)))
        return outputs

    def known(self, value: Value) -> Array | None:
        """The value's content, if it does not depend on the inputs."""
        if value.data is None and value not in self._fixed:
            return None
        nodes: dict[Node, int] = {}
        pending = [value]
        while pending:
            current = pending.pop()
            if current.producer is None:
                self.consulted.add(current)
            elif current.producer not in nodes:
                nodes[current.producer] = self._fixed[current]
                pending += current.producer.inputs
        tensors: dict[Value, Any] = {}
        for node in sorted(nodes, key=nodes.__getitem__):
            tensors.update(zip(node.outputs, run_node(node, tensors), strict=True))
        return to_numpy(tensors[value]) if nodes else value.data

    def item(self, operand: Operand) -> Any:
        """The Python number in a tensor of one element."""
        if not isinstance(operand, Value):
            return operand
        if (data := self.known(operand)) is not None:
            return data.item()
        kind = "float64" if is_float(operand.dtype) else "int64"
        value = self.reshape(operand, []) if operand.rank else operand
        return Scalar(self, value if value.dtype == "bool" else self.cast(value, kind))

    def tensor(self, operand: Operand, dtype: str | None = None) -> Value:
        """A value for a value or a number."""
        if isinstance(operand, Value | Scalar):
            value = operand.value if isinstance(operand, Scalar) else operand
            return self.cast(value, dtype or value.dtype)
        with np.errstate(over="ignore"):
            return self.graph.constant(np.asarray(operand).astype(dtype or dtype_of(operand)))

    def cast(self, value: Value, dtype: str | None) -> Value:
        return value if dtype in (None, value.dtype) else self.op("to", input=value, dtype=dtype)

    def real(self, value: Value) -> Value:
        return value if is_float(value.dtype) else self.cast(value, "float32")

    def binary(self, op: str, input: Operand, other: Operand, dtype: str | None = None) -> Value:
        dtype = dtype or promoted(input, other)
        input, other = self.tensor(input, dtype), self.tensor(other, dtype)
        result = self.op(op, input=input, other=other)
        if None in result.shape:
            result.type = broadcast_type(result, input, other)
        return result

    def add(self, input: Operand, other: Operand) -> Value:
        return self.binary("add", input, other)

    def sub(self, input: Operand, other: Operand) -> Value:
        return self.binary("sub", input, other)

    def mul(self, input: Operand, other: Operand) -> Value:
        return self.binary("mul", input, other)

    def div(self, input: Operand, other: Operand) -> Value:
        dtype = promoted(input, other)
        return self.binary("div", input, other, dtype if is_float(dtype) else "float32")

    def where(self, condition: Value, input: Operand, other: Operand) -> Value:
        dtype = promoted(input, other)
        condition = self.cast(condition, "bool")
        input, other = self.tensor(input, dtype), self.tensor(other, dtype)
        return self.op("where", condition=condition, input=input, other=other)

    def size(self, value: Value, dim: int) -> Any:
        """A fixed size as an integer. A named one is always read from the same graph input."""
        dim = axis(dim, value.rank)
        size = value.shape[dim]
        if size is None:
            return Scalar(self, self.op("size", input=value, dim=dim))
        return self.named_sizes[size] if isinstance(size, str) else size

    def sizes(self, value: Value) -> list[Any]:
        return [self.size(value, dim) for dim in range(value.rank)]

    def numel(self, value: Value) -> Any:
        return math.prod(self.sizes(value))

    def reshape(self, value: Value, shape: Sequence[Any]) -> Value:
        return self.op("reshape", input=value, shape=shape)

    def permute(self, value: Value, dims: Sequence[int]) -> Value:
        unchanged = list(dims) == list(range(value.rank))
        return value if unchanged else self.op("permute", input=value, dims=list(dims))

    def unsqueeze(self, value: Value, dim: int) -> Value:
        return self.op("unsqueeze", input=value, dim=axis(dim, value.rank + 1))

    def squeeze(self, value: Value, dim: int) -> Value:
        return self.op("squeeze", input=value, dim=axis(dim, value.rank))

    def with_rank(self, value: Value, rank: int) -> Value:
        """Add or drop leading axes of size 1."""
        while value.rank != rank:
            value = self.unsqueeze(value, 0) if value.rank < rank else self.squeeze(value, 0)
        return value

    def expand(self, value: Value, size: Sequence[Any]) -> Value:
        if list(value.shape) == list(size):
            return value
        return self.op("expand", input=self.with_rank(value, len(size)), size=size)

    def slice(self, value: Value, dim: int, start: Any, end: Any, step: int = 1) -> Value:
        dim = axis(dim, value.rank)
        return self.op("slice", input=value, dim=dim, start=start, end=end, step=step)

    def select(self, value: Value, dim: int, index: Any) -> Value:
        return self.op("select", input=value, dim=axis(dim, value.rank), index=index)

    def full(self, size: Sequence[Any], value: Operand, dtype: str) -> Value:
        if isinstance(value, Value | Scalar):
            return self.expand(self.tensor(value, dtype), size)
        kind: Any = float if is_float(dtype) else bool if dtype == "bool" else int
        return self.op("full", size=size, value=kind(value), dtype=dtype)

    def arange(self, start: Number, end: Number, step: Number = 1, dtype: str = "int64") -> Value:
        bounds = {"start": start, "end": end, "step": step}
        return self.op("arange", **{name: self.tensor(n, dtype) for name, n in bounds.items()})
