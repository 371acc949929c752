"""Copying what some values need into another graph, for one sequence."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from modelpress.ir.graph import Graph, Node, Value, map_values
from modelpress.ir.types import Array, TensorType
from modelpress.ops.builder import Builder
from modelpress.ops.executor import execute
from modelpress.passes.cache.dependence import Dependence, On


class Copier:
    """Values keep their names, so that the parts of a build share their weights."""

    def __init__(self, on: Dependence, graph: Graph, length: Value | None = None) -> None:
        """`length` is an input of the new graph, [1, tokens], that stands for the tokens' count."""
        self.on, self.graph = on, graph
        self.copies: dict[Value, Value] = {}
        self._name = length.shape[1] if length else None
        self.count = Builder(graph).op("size", input=length, dim=1) if length else None

    def type_of(self, value: Value) -> TensorType:
        renamed = {self.on.batch: 1, self.on.length: self._name}
        return replace(value.type, shape=tuple(renamed.get(dim, dim) for dim in value.shape))

    def add_input(self, value: Value) -> Value:
        self.copies[value] = self.graph.add_input(value.name, self.type_of(value))
        self.copies[value].range = value.range
        return self.copies[value]

    def __call__(self, value: Value) -> Value:
        """The value's copy, after those of its ancestors."""
        for node in self.ancestors([value]):
            self.copy_node(node, self._copied)
        return self._copied(value)

    def ancestors(self, values: Iterable[Value]) -> list[Node]:
        """The nodes that are yet to be copied for these values, in running order."""
        pending, found = list(values), set()
        while pending:
            value = pending.pop()
            node = value.producer
            if (
                node
                and node not in found
                and value not in self.copies
                and not self._is_known(value)
            ):
                found.add(node)
                pending += node.inputs
        return [node for node in self.on.graph.nodes if node in found] if found else []

    def copy_node(self, node: Node, operand: Callable[[Value], Value]) -> None:
        args = map_values(node.args, operand)
        outputs = [self.graph.new_value(v.name, self.type_of(v)) for v in node.outputs]
        self.graph.insert(Node(node.op, args, outputs, (), node.scope))
        for old, new in zip(node.outputs, outputs, strict=True):
            self.copies[old], new.range = new, old.range

    def _is_known(self, value: Value) -> bool:
        return self.on.measured(value) is not None

    def _copied(self, value: Value) -> Value:
        if value not in self.copies:
            self.copies[value] = self._leaf(value)
        return self.copies[value]

    def _leaf(self, value: Value) -> Value:
        builder, dim = Builder(self.graph), self.on.measured(value)
        if value.data is not None:
            constant = self.graph.constant(value.data, value.name)
            constant.parameter, constant.quantized = value.parameter, value.quantized
            return constant
        if isinstance(dim, int):
            return self.graph.constant(np.int64(dim))
        if dim == self.on.length:
            assert self.count is not None
            return self.count
        if dim is not None:
            holder = next(given for given in self.on.given if dim in given.shape)
            return builder.op("size", input=self._copied(holder), dim=holder.shape.index(dim))
        if value is self.on.mask:
            return builder.op("full", size=[1, self.count], value=1, dtype=value.dtype)
        return self.add_input(value)


def made_up_given(on: Dependence) -> list[Array]:
    """One row for each of the encoder's inputs. Integers are ones, which suit masks too."""
    rng, arrays = np.random.default_rng(0), []
    for value in on.given:
        shape = (1, *on.graph.captured_shape(value.shape)[1:])
        array = rng.standard_normal(shape) if value.dtype.startswith("float") else np.ones(shape)
        arrays.append(array.astype(value.dtype))
    return arrays


def evaluated(on: Dependence, value: Value, length: int) -> Array:
    """A value that does not depend on the tokens, for a sequence of that length."""
    assert On.TOKENS not in on[value]
    graph = Graph()
    copy = Copier(on, graph, graph.add_input("tokens", TensorType("int64", (1, "length"))))
    given: Sequence[Value] = on.given if On.GIVEN in on[value] else ()
    for each in given:
        copy.add_input(each)
    graph.outputs = [copy(value)]
    return execute(graph, [np.ones((1, length), np.int64), *made_up_given(on)[: len(given)]])[0]
