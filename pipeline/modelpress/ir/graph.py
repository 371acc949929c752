"""The graph: SSA values, nodes with named arguments, and nested blocks. Nothing is mutated."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from modelpress.host.scheme_lookup import GraphScheme
from modelpress.host.schemes import Scheme
from modelpress.ir.nests import instances_in, map_instances
from modelpress.ir.types import Array, Dim, ModuleCall, QuantizedWeight, TensorType
from modelpress.serving.specs import TensorSpec


class Value:
    """A block's input, a node's output or, when `data` is set, a constant."""

    def __init__(self, name: str, type: TensorType, data: Array | None = None) -> None:
        self.name = name
        """Unique in its graph."""
        self.type = type
        """Its dtype and shape."""
        self.data = data
        """A constant's array."""
        self.producer: Node | None = None
        """The node that makes it. None for inputs and constants."""
        self.users: list[Node] = []
        """One entry per use. A block's outputs are used by its `return` node."""
        self.parameter: str | None = None
        """The name that a weight has in the source's `state_dict`."""
        self.range: tuple[float, float] | None = None
        """The calibrated lowest and highest value."""
        self.quantized: QuantizedWeight | None = None
        """Integer weights, beside the float ones in `data`."""

    @property
    def shape(self) -> tuple[Dim, ...]:
        """The shape of its type."""
        return self.type.shape

    @property
    def dtype(self) -> str:
        """The dtype of its type."""
        return self.type.dtype

    @property
    def rank(self) -> int:
        """The number of axes."""
        return len(self.type.shape)

    @property
    def spec(self) -> TensorSpec:
        """Its name, shape and dtype, as a model or a build describes an input."""
        return TensorSpec.model_validate(
            {"name": self.name, "shape": self.shape, "dtype": self.dtype}
        )

    @property
    def sole_user(self) -> Node | None:
        """The node that holds this value's only use, if there is exactly one."""
        return self.users[0] if len(self.users) == 1 else None

    def replace_uses(self, new: Value, users: Sequence[Node] | None = None) -> None:
        """Make `users` (default: all of them) read `new` instead."""
        for user in dict.fromkeys(self.users if users is None else users):
            user.update(**map_values(user.args, lambda value: new if value is self else value))

    def __repr__(self) -> str:
        return f"%{self.name}: {self.type}"


def has_zero_points(value: Value) -> bool:
    return value.quantized is not None and value.quantized.zero_point is not None


def values_in(argument: Any) -> Iterator[Value]:
    """Every value in an argument, a list of arguments or a mapping of them."""
    return instances_in(Value, argument)


def map_values(argument: Any, function: Callable[[Value], Any]) -> Any:
    """Copy an argument or mapping with `function` applied to each value. Tuples become lists."""
    return map_instances(Value, function, argument)


class Node:
    """One op. An argument is a value, None, a bool, number or string, or a list of those."""

    def __init__(
        self,
        op: str,
        args: Mapping[str, Any],
        outputs: Sequence[Value] = (),
        blocks: Sequence[Block] = (),
        scope: Sequence[ModuleCall] = (),
    ) -> None:
        self.op = op
        """A canonical op's name, or `namespace::name`."""
        self.outputs = list(outputs)
        """The values that it makes."""
        self.blocks = list(blocks)
        """The branches of an `if`, or the body of a `loop`."""
        self.scope = tuple(scope)
        """The module calls that the node ran in, outermost first, without the root module."""
        self.block: Block | None = None
        """The block that holds it, if any."""
        self._args: dict[str, Any] = {}
        self.update(**args)
        for output in self.outputs:
            output.producer = self

    @property
    def args(self) -> Mapping[str, Any]:
        """The arguments by name. Change them with `update`, which keeps `Value.users` right."""
        return MappingProxyType(self._args)

    def __getitem__(self, name: str) -> Any:
        """The argument of that name."""
        return self._args[name]

    def update(self, /, **args: Any) -> None:
        """Set or add arguments."""
        for name, argument in args.items():
            for value in values_in(self._args.get(name)):
                value.users.remove(self)
            self._args[name] = map_values(argument, lambda value: value)
            for value in values_in(argument):
                value.users.append(self)

    @property
    def inputs(self) -> list[Value]:
        """Every value among the arguments, in order."""
        return list(values_in(self._args))

    @property
    def reads(self) -> list[Value]:
        """Its inputs, and every value that its blocks, at any depth, read or return."""
        nested = [value for block in self.blocks for node in block.nodes for value in node.reads]
        return nested + self.inputs + [value for block in self.blocks for value in block.outputs]

    @property
    def output(self) -> Value:
        """The output of a node that has exactly one."""
        (output,) = self.outputs
        return output

    @property
    def layer(self) -> str:
        """The module path that the model's author knows, or for the root module's code the op's."""
        return self.scope[-1].path if self.scope else f"({self.op})"

    def remove(self) -> None:
        """Take the node out of its block and give up its uses, nested ones included."""
        for block in self.blocks:
            for node in list(block.nodes):
                node.remove()
            block.outputs = []
        self.update(**dict.fromkeys(self._args))
        if self.block is not None:
            self.block.nodes.remove(self)
            self.block = None

    def __repr__(self) -> str:
        args = ", ".join(
            f"{name}={map_values(argument, lambda value: '%' + value.name)}".replace("'", "")
            for name, argument in self._args.items()
        )
        return f"{', '.join(map(repr, self.outputs))} = {self.op}({args})  # {self.layer}"


class Block:
    """Nodes in running order. A nested block may read the values of the blocks around it."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        """The graph that it is part of."""
        self.inputs: list[Value] = []
        """The values that it is given."""
        self.nodes: list[Node] = []
        """Its own nodes, without those of nested blocks."""
        self._return = Node("return", {"values": []})
        self._return.block = self

    @property
    def outputs(self) -> list[Value]:
        """The values that it returns. Assign a list to change them."""
        return list(self._return["values"])

    @outputs.setter
    def outputs(self, values: Sequence[Value]) -> None:
        self._return.update(values=values)

    def add_input(self, name: str, type: TensorType) -> Value:
        """Append an input, and return it."""
        self.inputs.append(self.graph.new_value(name, type))
        return self.inputs[-1]

    def insert(self, node: Node, before: Node | None = None) -> Node:
        """Put a node before another, or at the end, and return it."""
        at_end = before is None or before is self._return
        self.nodes.insert(
            self.nodes.index(before) if before and not at_end else len(self.nodes), node
        )
        node.block = self
        return node

    def walk(self) -> Iterator[Node]:
        """Every node, nested ones before their owner. Nodes may be removed on the way."""
        for node in list(self.nodes):
            for block in node.blocks:
                yield from block.walk()
            if node.block is self:
                yield node

    def constants(self) -> list[Value]:
        """The constants that this block and those in it read, in order of first use."""
        read = [value for node in self.nodes for value in node.reads]
        return [value for value in dict.fromkeys(read + self.outputs) if value.data is not None]

    def __str__(self) -> str:
        lines = [f"({', '.join(map(repr, self.inputs))}):"]
        for node in self.nodes:
            lines.append(f"  {node!r}")
            lines += [f"    {line}" for block in node.blocks for line in str(block).splitlines()]
        return "\n".join([*lines, f"  return {', '.join('%' + v.name for v in self.outputs)}"])


class Graph(Block):
    """A whole model: the outermost block, and what holds for all of it."""

    def __init__(self) -> None:
        super().__init__(self)
        self.output_names: list[str] = []
        """One unique name per output: a dictionary's keys, else `output` or `output_0`, ..."""
        self.dims: dict[str, int] = {}
        """The size at which each dynamic input dimension was captured."""
        self._scheme: GraphScheme | None = None
        self.portable = True
        """Whether the integer weights are safe from saturation on an x86 CPU without VNNI."""
        self.lossy = False
        """Whether the float graph itself departs from the source on purpose, as by pruning."""
        self._names: dict[str, int] = {}

    @property
    def scheme(self) -> GraphScheme | None:
        """What the ranges and integer weights were made for, or None in a float graph.

        Set it to a `Scheme` or to the name of one. It reads as that name, a string that also has
        the attributes of the `Scheme`: `graph.scheme.static`.
        """
        return self._scheme

    @scheme.setter
    def scheme(self, scheme: Scheme | str | None) -> None:
        self._scheme = None if scheme is None else GraphScheme.of(scheme)

    def captured_shape(self, shape: Sequence[Dim]) -> tuple[int, ...]:
        """The shape with each dynamic dimension at its size in `dims`, and 1 for an unknown one."""
        return tuple(dim if isinstance(dim, int) else self.dims.get(dim or "", 1) for dim in shape)

    def new_value(self, name: str, type: TensorType, data: Array | None = None) -> Value:
        """Make a value whose name, close to `name`, is unique and safe in every file format."""
        stem = name = re.sub(r"[^A-Za-z0-9_.]", "_", name)[-200:] or "value"
        while name in self._names:
            self._names[stem] += 1
            name = f"{stem}_{self._names[stem]}"
        self._names[name] = 0
        return Value(name, type, data)

    def constant(self, data: Any, name: str = "constant", parameter: str | None = None) -> Value:
        """Make a constant. `parameter` is a weight's name in the source's `state_dict`."""
        array = np.asarray(data, order="C")
        value = self.new_value(parameter or name, TensorType.of(array), array)
        value.parameter = parameter
        return value

    def copy(self) -> Graph:
        """Copy the structure under the same names. Arrays are shared: never write to one."""
        graph = Graph()
        graph.output_names, graph.dims = list(self.output_names), dict(self.dims)
        graph.scheme, graph.lossy, graph._names = self.scheme, self.lossy, dict(self._names)
        graph.portable = self.portable

        @functools.cache
        def twin(value: Value) -> Value:
            new = Value(value.name, value.type, value.data)
            new.parameter, new.range, new.quantized = value.parameter, value.range, value.quantized
            return new

        def fill(new: Block, old: Block) -> Block:
            new.inputs = map_values(old.inputs, twin)
            for node in old.nodes:
                blocks = [fill(Block(graph), block) for block in node.blocks]
                args, outputs = map_values(node.args, twin), map_values(node.outputs, twin)
                new.insert(Node(node.op, args, outputs, blocks, node.scope))
            new.outputs = map_values(old.outputs, twin)
            return new

        fill(graph, self)
        return graph
