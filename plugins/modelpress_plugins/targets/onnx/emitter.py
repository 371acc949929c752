"""Walking a graph and writing ONNX nodes. An `Emitter` is all that a rule needs."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx
import onnx_ir as ir

from modelpress.api import Array, Block, Graph, Node, TensorType, UnsupportedOp, Value
from modelpress_plugins.targets.onnx.names import made_name

Tensor: TypeAlias = Value | ir.Value
Rule: TypeAlias = Callable[["Emitter", Node], Any]
"""Returns a tensor for each of the node's outputs; a single one need not be in a list."""


def element_type(dtype: str) -> ir.DataType:
    return ir.DataType.from_numpy(np.dtype(dtype))


class Emitter:
    """`onnx.Relu(node["input"])` adds an ONNX node and returns its output.

    An input is a graph value, the result of an earlier call, None, a NumPy array, or a list of
    integers and rank-0 tensors, which becomes one int64 vector. Keywords are attributes, except
    `outputs`, which asks for a list of that many, and `domain`.
    """

    def __init__(self, target: str, opset: int, rules: Mapping[str, Rule], fallback: Rule) -> None:
        self.target = target
        self.opset = opset
        self.origins: dict[str, Node] = {}
        """The graph's node for the name of each ONNX node."""
        self._rules, self._fallback = rules, fallback
        self._main = self._graph = ir.Graph([], [], nodes=[], name="model")
        self._main.opset_imports[""] = opset
        self._node: Node | None = None
        self._tensors: dict[Value, ir.Value] = {}
        self._named: set[ir.Value] = set()
        self._literals: dict[Any, ir.Value] = {}
        self._numbers = itertools.count()

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return functools.partial(self._add, op_type)

    def constant(self, data: Any, dtype: str | None = None) -> ir.Value:
        array = np.asarray(data, dtype, order="C")
        key = (self._graph, array.dtype.name, array.shape, array.tobytes())
        if key not in self._literals:
            self._literals[key] = _initializer(self._graph, self.new_name("Constant"), array)
        return self._literals[key]

    def weight(self, name: str, make: Callable[[], Array]) -> ir.Value:
        """A large constant, stored once under `name` however many nodes and blocks read it."""
        if name not in self._main.initializers:
            _initializer(self._main, name, make())
        return self._main.initializers[name]

    def cast(self, tensor: Tensor | int, dtype: str) -> Tensor:
        if isinstance(tensor, Value) and tensor.dtype == dtype:
            return tensor
        return self.Cast(tensor, to=int(element_type(dtype)))

    def size(self, value: Value, dim: int) -> int | ir.Value:
        """One dimension: a number if it is known, else a tensor of rank 0."""
        known = value.shape[dim]
        if isinstance(known, int):
            return known
        return self.Gather(self.Shape(value), self.constant(dim % value.rank, "int64"))

    def reduce(self, op_type: str, tensor: Tensor, axes: Sequence[int], keepdim: bool) -> ir.Value:
        """Any Reduce op. Their axes moved from an attribute to an input in different opsets."""
        if self.opset >= 18 or op_type == "ReduceSum":
            return self._add(op_type, tensor, list(axes), keepdims=int(keepdim))
        return self._add(op_type, tensor, axes=list(axes), keepdims=int(keepdim))

    def refuse(self, reason: str, way_out: str | None = None) -> UnsupportedOp:
        """The error to raise for the node that is being written."""
        assert self._node is not None
        return UnsupportedOp(self.target, self._node, reason, way_out)

    def require_opset(self, opset: int) -> None:
        """Refuse the node that is being written, if the file's opset is older."""
        if self.opset < opset:
            raise self.refuse(f"opset {self.opset} lacks it", f"Set the stage's opset to {opset}.")

    def subgraph(self, block: Block, inputs: Sequence[Value]) -> ir.Graph:
        """Write a nested block, as the attribute of an If or Loop with these inputs."""
        outer, owner = self._graph, self._node
        graph = self._graph = ir.Graph([], [], nodes=[], name=self.new_name("Block"))
        self._fill(block, inputs)
        self._node = owner
        # ONNX wants each output made inside the block, and made once.
        graph.outputs.extend(_typed(self.Identity(value), value.type) for value in block.outputs)
        self._graph = outer
        return graph

    def inline(self, model: ir.Model, inputs: Sequence[Tensor]) -> list[ir.Value]:
        """Add a copy of another model's nodes, and return its outputs."""
        graph = model.graph.clone()
        copies = list(graph.outputs)
        graph.outputs.clear()
        replaced = dict(zip(graph.inputs, map(self._operand, inputs), strict=True))
        for value in graph.initializers.values():
            assert value.const_value is not None
            replaced[value] = self.constant(value.const_value.numpy())
        for old, new in replaced.items():
            old.replace_all_uses_with(new)
        for nested in graph.subgraphs():
            for value in [*nested.inputs, *nested.initializers.values()]:
                value.name = self.new_name("Input")
        for node in graph.all_nodes():
            self._adopt(node)
            # They hold stack traces with this machine's paths, and the exporter's own symbols.
            node.metadata_props.clear()
            for value in node.outputs:
                value.metadata_props.clear()
                value.shape = None
        nodes = list(graph)
        graph.remove(nodes)
        self._graph.extend(nodes)
        for domain, version in model.opset_imports.items():
            self._main.opset_imports.setdefault(domain, version)
        return [replaced.get(value, value) for value in copies]

    def new_name(self, op_type: str) -> str:
        layer = self._node.layer if self._node else "(output)"
        return made_name(layer, op_type, next(self._numbers))

    def model(self, graph: Graph) -> ir.Model:
        """Write the whole graph."""
        self._fill(graph, graph.inputs)
        self._node = None
        results = [_typed(self.Identity(value), value.type) for value in graph.outputs]
        inputs = {value.name for value in graph.inputs}
        taken = {value.name: tensor for value, tensor in self._tensors.items()}
        for name, result in zip(graph.output_names, results, strict=True):
            # An ONNX graph has one namespace, in which the names of inputs come first.
            while not name or name in inputs:
                name += "_output"
                name += "_" * (name in graph.output_names)
            if name in taken:
                taken[name].name = self.new_name("Renamed")
            result.name = name
        self._main.outputs.extend(results)
        version = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", self.opset)])
        return ir.Model(self._main, ir_version=version, producer_name="modelpress")

    def _fill(self, block: Block, inputs: Sequence[Value]) -> None:
        self._graph.inputs.extend(self._bind(value, ir.Value()) for value in inputs)
        for node in block.nodes:
            self._node = node
            made = self._rules.get(node.op, self._fallback)(self, node)
            results = made if isinstance(made, list | tuple) else [made]
            for value, result in zip(node.outputs, results, strict=True):
                tensor = self._operand(result)
                is_new = tensor.producer() is not None and tensor not in self._named
                self._bind(value, tensor if is_new else self.Identity(tensor))

    def _bind(self, value: Value, tensor: ir.Value) -> ir.Value:
        tensor.name = value.name
        self._tensors[value] = _typed(tensor, value.type)
        self._named.add(tensor)
        return tensor

    def _add(
        self,
        op_type: str,
        *inputs: Any,
        outputs: int | None = None,
        domain: str = "",
        **attributes: Any,
    ) -> Any:
        operands = [None if item is None else self._operand(item) for item in inputs]
        while operands and operands[-1] is None:
            operands.pop()
        node = ir.node(op_type, operands, attributes, domain=domain, num_outputs=outputs or 1)
        self._adopt(node)
        self._graph.append(node)
        self._main.opset_imports.setdefault(domain, 1)
        return node.outputs[0] if outputs is None else list(node.outputs)

    def _adopt(self, node: ir.Node) -> None:
        node.name = self.new_name(node.op_type)
        for index, output in enumerate(node.outputs):
            output.name = f"{node.name}:{index}"
        if self._node is not None:
            self.origins[node.name] = self._node

    def _operand(self, item: Any) -> ir.Value:
        if isinstance(item, ir.Value):
            return item
        if isinstance(item, Value):
            if item.data is not None and item.data.size == 0:
                # OpenVINO reads an empty initializer as a scalar.
                empty = self.ConstantOfShape(list(item.data.shape))
                return self.Cast(empty, to=int(element_type(item.dtype)))
            if item not in self._tensors:
                assert item.data is not None
                self._tensors[item] = _initializer(self._main, item.name, item.data)
            return self._tensors[item]
        if isinstance(item, list | tuple):
            return self._vector(item)
        return self.constant(item)

    def _vector(self, items: Sequence[int | Tensor]) -> ir.Value:
        if not any(isinstance(item, Tensor) for item in items):
            return self.constant(items, "int64")
        parts = [
            self.Unsqueeze(item, [0]) if isinstance(item, Tensor) else [item] for item in items
        ]
        return self.Concat(*parts, axis=0)


def _initializer(graph: ir.Graph, name: str, array: Array) -> ir.Value:
    value = ir.Value(name=name, const_value=ir.Tensor(array, name=name))
    graph.register_initializer(_typed(value, TensorType.of(array)))
    return value


def _typed(tensor: ir.Value, type: TensorType) -> ir.Value:
    element = ir.TensorType(element_type(type.dtype))
    tensor.type = ir.SequenceType(element) if type.sequence else element
    tensor.shape = None if type.sequence else ir.Shape(type.shape)
    return tensor
