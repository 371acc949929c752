"""OpenVINO has no lists, so each becomes two tensors: its elements' numbers and their shapes."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from modelpress.api import Block, Builder, Graph, Node, TensorType, Value, map_values, trait


class PackedSequence(NamedTuple):
    numbers: Value
    """Every element, flattened, one after another."""
    shapes: Value
    """A row per element: its number of numbers, then its shape."""


def pack_sequences(graph: Graph) -> bool:
    packed: dict[Value, PackedSequence] = {}
    _pack_block(graph, packed)
    return bool(packed)


def _pack_block(block: Block, packed: dict[Value, PackedSequence]) -> None:
    block.inputs = _declare(block.graph, block.inputs, packed)
    for node in list(block.nodes):
        if node.op in _OPS:
            args = map_values(node.args, lambda value: packed.get(value, value))
            result = _OPS[node.op](_Ops(node), node.output, **args)
            if isinstance(result, PackedSequence):
                packed[node.output] = result
            else:
                node.output.replace_uses(result)
            node.remove()
        elif node.blocks:
            if node.op == "loop":
                node.update(carried=_spread(node["carried"], packed))
            for nested in node.blocks:
                _pack_block(nested, packed)
            node.outputs = _declare(block.graph, node.outputs, packed)
            for value in node.outputs:
                value.producer = node
    block.outputs = _spread(block.outputs, packed)


def _declare(
    graph: Graph, values: Sequence[Value], packed: dict[Value, PackedSequence]
) -> list[Value]:
    for value in values:
        if value.type.sequence:
            numbers = TensorType(value.dtype, (None,))
            shapes = TensorType("int64", (None, value.rank + 1))
            packed[value] = PackedSequence(
                graph.new_value(f"{value.name}.numbers", numbers),
                graph.new_value(f"{value.name}.shapes", shapes),
            )
    return _spread(values, packed)


def _spread(values: Sequence[Value], packed: dict[Value, PackedSequence]) -> list[Value]:
    return [part for value in values for part in packed.get(value, [value])]


class _Ops:
    """`ops.cat([a, b], dim=0)` adds a node before the one that is being replaced."""

    def __init__(self, node: Node) -> None:
        self._builder = Builder.at(node)
        self.constant = self._builder.graph.constant

    def __getattr__(self, op: str) -> Callable[..., Value]:
        names = trait(op).arguments or {}
        return lambda *args, **named: self._builder.op(
            op, **dict(zip(names, args, strict=False)), **named
        )

    def row(self, shapes: Value, index: int | Value) -> list[Value]:
        row = self.select(shapes, dim=0, index=index)
        return [self.select(row, dim=0, index=i) for i in range(shapes.shape[1])]  # type: ignore[arg-type]

    def starts(self, lengths: Value) -> Value:
        return self.sub(self.cumsum(lengths, dim=0), lengths)

    def product(self, sizes: Sequence[Value]) -> Value:
        return functools.reduce(self.mul, sizes, self.constant(1))


def _new(ops: _Ops, output: Value, tensors: list[Value], **_: Any) -> PackedSequence:
    numbers, shapes = np.zeros(0, output.dtype), np.zeros((0, output.rank + 1), "int64")
    result = PackedSequence(ops.constant(numbers), ops.constant(shapes))
    for tensor in tensors:
        result = _append(ops, output, result, tensor)
    return result


def _append(ops: _Ops, output: Value, input: PackedSequence, tensor: Value) -> PackedSequence:
    sizes = [ops.size(tensor, dim) for dim in range(tensor.rank)]
    row = [ops.reshape(size, [1, 1]) for size in (ops.product(sizes), *sizes)]
    numbers = ops.cat([input.numbers, ops.reshape(tensor, [-1])], dim=0)
    return PackedSequence(numbers, ops.cat([input.shapes, ops.cat(row, dim=1)], dim=0))


def _get(ops: _Ops, output: Value, input: PackedSequence, index: int | Value) -> Value:
    count, *shape = ops.row(input.shapes, index)
    start = ops.select(ops.starts(ops.select(input.shapes, dim=1, index=0)), dim=0, index=index)
    element = ops.slice(input.numbers, dim=0, start=start, end=ops.add(start, count), step=1)
    return ops.reshape(element, _known(output.shape, shape))


def _cat(ops: _Ops, output: Value, input: PackedSequence, dim: int, stack: bool) -> Value:
    _, *shape = ops.row(input.shapes, 0)
    if stack:
        shape = _known(output.shape[:dim] + output.shape[dim + 1 :], shape)
        stacked = ops.reshape(input.numbers, [ops.size(input.shapes, dim=0), *shape])
        return ops.permute(stacked, [*range(1, dim + 1), 0, *range(dim + 1, output.rank)])
    # See an element as (outer, length, inner). Position p of the result lies in the element whose
    # span holds it, and there in the row outer_count * start + outer * length + p - start.
    lengths = ops.select(input.shapes, dim=1, index=dim + 1)
    starts, total = ops.starts(lengths), ops.sum(lengths, dims=[0], keepdim=False)
    outer_count, inner_count = ops.product(shape[:dim]), ops.product(shape[dim + 1 :])
    positions = ops.arange(ops.constant(0), total, ops.constant(1))
    outer = ops.arange(ops.constant(0), outer_count, ops.constant(1))
    passed = ops.ge(ops.unsqueeze(positions, dim=1), starts)
    element = ops.sub(ops.sum(passed, dims=[1], keepdim=False), ops.constant(1))
    start, length = (ops.index_select(x, dim=0, index=element) for x in (starts, lengths))
    first = ops.add(ops.mul(start, outer_count), ops.sub(positions, start))
    rows = ops.add(first, ops.mul(ops.unsqueeze(outer, dim=1), length))
    taken = ops.index_select(ops.reshape(input.numbers, [-1, inner_count]), dim=0, index=rows)
    shape[dim] = total
    return ops.reshape(taken, _known(output.shape, shape))


def _known(declared: Sequence[Any], computed: Sequence[Value]) -> list[Any]:
    return [
        dim if isinstance(dim, int) else size for dim, size in zip(declared, computed, strict=True)
    ]


_OPS: dict[str, Callable[..., Value | PackedSequence]] = {
    "sequence": _new,
    "sequence_append": _append,
    "sequence_get": _get,
    "sequence_length": lambda ops, output, input: ops.size(input.shapes, dim=0),
    "sequence_cat": _cat,
}
