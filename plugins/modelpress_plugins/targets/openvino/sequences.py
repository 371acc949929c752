"""OpenVINO has no lists, so each becomes two tensors: its elements' numbers and their shapes."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from modelpress.api import Block, Builder, Graph, Node, TensorType, Value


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
            args = {**node.args, "input": packed.get(node.args.get("input"))}  # type: ignore[arg-type]
            result = _OPS[node.op](_Ops(node), node.output, args)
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
            packed[value] = PackedSequence(
                graph.new_value(f"{value.name}.numbers", TensorType(value.dtype, (None,))),
                graph.new_value(
                    f"{value.name}.shapes", TensorType("int64", (None, value.rank + 1))
                ),
            )
    return _spread(values, packed)


def _spread(values: Sequence[Value], packed: dict[Value, PackedSequence]) -> list[Value]:
    return [part for value in values for part in packed.get(value, [value])]


class _Ops:
    """`ops.cat(tensors=..., dim=0)` adds a node before the one that is being replaced."""

    def __init__(self, node: Node) -> None:
        self._builder = Builder.at(node)
        self.constant = self._builder.graph.constant

    def __getattr__(self, op: str) -> Callable[..., Value]:
        return lambda **args: self._builder.op(op, **args)

    def row(self, shapes: Value, index: int | Value) -> list[Value]:
        row = self.select(input=shapes, dim=0, index=index)
        return [self.select(input=row, dim=0, index=i) for i in range(shapes.shape[1])]  # type: ignore[arg-type]

    def column(self, shapes: Value, index: int) -> Value:
        return self.select(input=shapes, dim=1, index=index)

    def starts(self, lengths: Value) -> Value:
        return self.sub(input=self.cumsum(input=lengths, dim=0), other=lengths)

    def product(self, sizes: Sequence[Value]) -> Value:
        result = self.constant(1)
        for size in sizes:
            result = self.mul(input=result, other=size)
        return result


def _new(ops: _Ops, output: Value, args: dict[str, Any]) -> PackedSequence:
    numbers, shapes = np.zeros(0, output.dtype), np.zeros((0, output.rank + 1), "int64")
    result = PackedSequence(ops.constant(numbers), ops.constant(shapes))
    for tensor in args["tensors"]:
        result = _append(ops, output, {"input": result, "tensor": tensor})
    return result


def _append(ops: _Ops, output: Value, args: dict[str, Any]) -> PackedSequence:
    tensor = args["tensor"]
    sizes = [ops.size(input=tensor, dim=dim) for dim in range(tensor.rank)]
    row = [ops.reshape(input=size, shape=[1, 1]) for size in (ops.product(sizes), *sizes)]
    return PackedSequence(
        ops.cat(tensors=[args["input"].numbers, ops.reshape(input=tensor, shape=[-1])], dim=0),
        ops.cat(tensors=[args["input"].shapes, ops.cat(tensors=row, dim=1)], dim=0),
    )


def _get(ops: _Ops, output: Value, args: dict[str, Any]) -> Value:
    numbers, shapes = args["input"]
    count, *shape = ops.row(shapes, args["index"])
    start = ops.select(input=ops.starts(ops.column(shapes, 0)), dim=0, index=args["index"])
    end = ops.add(input=start, other=count)
    element = ops.slice(input=numbers, dim=0, start=start, end=end, step=1)
    return ops.reshape(input=element, shape=_known(output.shape, shape))


def _cat(ops: _Ops, output: Value, args: dict[str, Any]) -> Value:
    (numbers, shapes), dim = args["input"], args["dim"]
    _, *shape = ops.row(shapes, 0)
    if args["stack"]:
        shape = _known(output.shape[:dim] + output.shape[dim + 1 :], shape)
        stacked = ops.reshape(input=numbers, shape=[ops.size(input=shapes, dim=0), *shape])
        dims = [*range(1, dim + 1), 0, *range(dim + 1, output.rank)]
        return ops.permute(input=stacked, dims=dims)
    # See an element as (outer, length, inner). Position p of the result lies in the element whose
    # span holds it, and there in the row outer_count * start + outer * length + p - start.
    lengths = ops.column(shapes, dim + 1)
    starts, total = ops.starts(lengths), ops.sum(input=lengths, dims=[0], keepdim=False)
    outer_count, inner_count = ops.product(shape[:dim]), ops.product(shape[dim + 1 :])
    positions, outer = (
        ops.arange(start=ops.constant(0), end=end, step=ops.constant(1))
        for end in (total, outer_count)
    )
    passed = ops.ge(input=ops.unsqueeze(input=positions, dim=1), other=starts)
    element = ops.sub(input=ops.sum(input=passed, dims=[1], keepdim=False), other=ops.constant(1))
    start, length = (ops.index_select(input=x, dim=0, index=element) for x in (starts, lengths))
    first = ops.add(
        input=ops.mul(input=start, other=outer_count), other=ops.sub(input=positions, other=start)
    )
    rows = ops.add(
        input=first, other=ops.mul(input=ops.unsqueeze(input=outer, dim=1), other=length)
    )
    table = ops.reshape(input=numbers, shape=[-1, inner_count])
    shape[dim] = total
    taken = ops.index_select(input=table, dim=0, index=rows)
    return ops.reshape(input=taken, shape=_known(output.shape, shape))


def _known(declared: Sequence[Any], computed: Sequence[Value]) -> list[Any]:
    return [
        dim if isinstance(dim, int) else size for dim, size in zip(declared, computed, strict=True)
    ]


_OPS: dict[str, Callable[[_Ops, Value, dict[str, Any]], Value | PackedSequence]] = {
    "sequence": _new,
    "sequence_append": _append,
    "sequence_get": _get,
    "sequence_length": lambda ops, output, args: ops.size(input=args["input"].shapes, dim=0),
    "sequence_cat": _cat,
}
