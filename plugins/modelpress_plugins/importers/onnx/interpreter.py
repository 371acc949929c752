"""Stepping through the nodes of a model, of its subgraphs and of the functions that it calls."""

import functools
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import onnx_ir as ir
import torch

from modelpress.api import Capture, Graph, StageError, describe
from modelpress_plugins.importers.onnx import rules
from modelpress_plugins.importers.onnx.definitions import definition_of
from modelpress_plugins.importers.onnx.dtypes import DTYPES, cannot_hold, to_torch
from modelpress_plugins.importers.onnx.emitter import Emitter, Tensor, is_weight
from modelpress_plugins.importers.onnx.errors import Refusal, Unsupported
from modelpress_plugins.importers.onnx.size_arithmetic import on_sizes
from modelpress_plugins.sources.models.onnx_file import OnnxFile

OLDEST_OPSET = 7
"""Before it, ops broadcast in another way."""

_READ_ANY_TYPE = ("Cast", "DequantizeLinear", "QuantizeLinear", "Identity")
_WAY_OUT = "Export the model without it, or end the model before it with model.outputs."


@dataclass(frozen=True)
class Frame:
    """One run of a graph or of a function."""

    opsets: Mapping[str, int]
    values: ChainMap[ir.Value, Any] = field(default_factory=ChainMap)
    attributes: Mapping[str, ir.Attr] = field(default_factory=dict)
    """Those that the function was called with."""
    prefix: str | None = ""
    """What stands before its nodes' names. None in an op's definition, which is all one layer."""


class Interpreter:
    def __init__(self, source: OnnxFile) -> None:
        self.source, self.model = source, source.read()
        self.model.graph.sort()
        self._stored = {id(tensor): (tensor, to_torch(tensor)) for _, tensor in self._weights()}
        named = [(name, self._stored[id(tensor)][1]) for name, tensor in self._weights()]
        self.capture = Capture(source, named)
        self.g = Emitter(self.capture)

    def finish(self) -> Graph:
        graph, opsets = self.model.graph, self.model.opset_imports
        if opsets.get("", OLDEST_OPSET) < OLDEST_OPSET:
            raise StageError(
                f"{self.source.path} has opset {opsets['']}, and the oldest that can be imported "
                f"is {OLDEST_OPSET}. Convert it with onnx.version_converter."
            )
        inputs = [value for value in graph.inputs if value.const_value is None]
        frame = Frame(opsets)
        frame.values.update(zip(inputs, self.g.wrap(self.capture.inputs), strict=True))

        def program() -> list[Any]:
            return list(map(self._output, graph.outputs, self._run(graph, frame)))

        return self.capture.finish(program, [str(value.name) for value in graph.outputs])

    def _weights(self) -> Iterator[tuple[str, ir.TensorProtocol]]:
        """Some exporters store weights as initializers, and others in Constant nodes."""
        values = [value for graph in self.model.graphs() for value in graph.initializers.values()]
        values += [node.outputs[0] for node in self.model.graph if node.op_type == "Constant"]
        for value in values:
            node = value.producer()
            held = value.const_value if node is None else node.attributes.get_tensor("value")
            if held is not None and held.dtype.is_floating_point() and held.shape.rank():
                yield str(value.name), held

    def _output(self, declared: ir.Value, result: Any) -> Any:
        if not isinstance(result, Tensor) or result.value.type.sequence or result.stored_as:
            raise StageError(
                f"the output '{declared.name}' is a sequence, or has a type that no graph holds. "
                "Keep only the others, with model.outputs."
            )
        return result.stand_in

    def _run(self, graph: ir.Graph | ir.Function, frame: Frame) -> list[Any]:
        for node in _needed(graph):
            if frame.prefix is None:
                self._step(node, frame)
                continue
            name = frame.prefix + (node.name or next(v.name for v in node.outputs if v.name))
            call = self.capture.new_call(name, f"{node.domain or 'onnx'}.{node.op_type}")
            try:
                with self.capture.within([*self.capture.scope, call]):
                    self._step(node, frame)
            except Refusal:
                raise
            except Exception as error:  # A malformed node makes torch raise many kinds.
                raise _refusal(node, name, error) from error
        return [self._read(value, frame) for value in graph.outputs]

    def _read(self, value: ir.Value | None, frame: Frame) -> Any:
        if value is None or value in frame.values:
            return None if value is None else frame.values[value]
        if value.const_value is None:
            raise Unsupported(f"it reads '{value.name}', which no node or dense tensor gives")
        return self._constant(value.const_value)

    def _constant(self, stored: ir.TensorProtocol) -> Tensor:
        _, data = self._stored.get(id(stored)) or (stored, to_torch(stored))
        is_named = id(stored) in self._stored and is_weight(data)
        tensor = Tensor(self.g, self.capture.constant(data) if is_named else data)
        tensor.stored_as = None if stored.dtype in DTYPES else stored.dtype
        return tensor

    def _step(self, node: ir.Node, frame: Frame) -> None:
        inputs = [self._read(value, frame) for value in node.inputs]
        while inputs and inputs[-1] is None:
            inputs.pop()
        attributes = {
            name: frame.attributes[given.ref_attr_name] if given.ref_attr_name else given
            for name, given in node.attributes.items()
            if given.ref_attr_name is None or given.ref_attr_name in frame.attributes
        }
        results = self._results(node, inputs, attributes, frame)
        for place, value in enumerate(node.outputs):
            if place < len(results):
                frame.values[value] = results[place]
            elif value.uses() or value.is_graph_output():
                raise Unsupported(f"its output '{value.name}' has no rule")

    def _results(
        self, node: ir.Node, inputs: list[Any], attributes: dict[str, ir.Attr], frame: Frame
    ) -> Sequence[Any]:
        if function := self.model.functions.get(node.op_identifier()):
            defaults = {k: v for k, v in function.attributes.items() if v.value is not None}
            prefix = None if frame.prefix is None else f"{self.capture.scope[-1].path}/"
            called = Frame(frame.opsets, attributes=defaults | attributes, prefix=prefix)
            return self._call(function, inputs, called)
        op, opset = _name_of(node), frame.opsets.get(node.domain, 1)
        for tensor in inputs if node.op_type not in _READ_ANY_TYPE else ():
            if isinstance(tensor, Tensor) and tensor.stored_as is not None:
                raise cannot_hold(tensor.stored_as)
        if op in rules.RULES:
            settings = {name: self._setting(given, frame) for name, given in attributes.items()}
            rule = functools.partial(rules.apply, self.g, op, settings, node, opset)
            with torch.no_grad():
                results = on_sizes(self.g, op, inputs, settings, rule) or rule(*inputs)
            if results is not NotImplemented:
                return [results] if isinstance(results, Tensor) else results
        if (found := definition_of(node, opset, inputs, attributes)) is None:
            raise Unsupported(f"there is no rule for {op}")
        return self._call(found[0], inputs, Frame(frame.opsets, attributes=found[1], prefix=None))

    def _call(self, function: ir.Function, inputs: Sequence[Any], frame: Frame) -> list[Any]:
        frame.values.update(dict.fromkeys(function.inputs))
        frame.values.update(zip(function.inputs, inputs, strict=False))
        return self._run(
            function, replace(frame, opsets={**frame.opsets, **function.opset_imports})
        )

    def _setting(self, attribute: ir.Attr, frame: Frame) -> Any:
        if attribute.type == ir.AttributeType.TENSOR:
            return self._constant(attribute.as_tensor())
        if attribute.type != ir.AttributeType.GRAPH:
            is_list = isinstance(attribute.value, tuple)
            return list(attribute.value) if is_list else attribute.value
        graph = attribute.as_graph()

        def run(*inputs: Any) -> list[Any]:
            given = dict(zip(graph.inputs, inputs, strict=False))
            return self._run(graph, replace(frame, values=frame.values.new_child(given)))

        return run


def _name_of(node: ir.Node) -> str:
    return f"{node.domain}::{node.op_type}" if node.domain else node.op_type


def _needed(graph: ir.Graph | ir.Function) -> list[ir.Node]:
    """The nodes that an output depends on, in running order."""
    wanted: set[ir.Value | None] = set(graph.outputs)
    nodes = []
    for node in reversed(graph):
        if wanted.intersection(node.outputs):
            nodes.append(node)
            wanted.update(_reads(node))
    return nodes[::-1]


def _reads(node: ir.Node) -> Iterator[ir.Value | None]:
    yield from node.inputs
    for attribute in node.attributes.values():
        if attribute.type == ir.AttributeType.GRAPH and not attribute.is_ref():
            yield from attribute.as_graph().outputs
            for inner in attribute.as_graph():
                yield from _reads(inner)


def _refusal(node: ir.Node, name: str, error: Exception) -> Refusal:
    if isinstance(error, StageError):  # `Capture` names an ATen op, which the user never wrote.
        cause = str(error).partition("): ")[2] or str(error)
    else:
        cause = str(error) if isinstance(error, Unsupported) else describe(error)
    way_out = getattr(error, "way_out", None) or _WAY_OUT
    return Refusal(
        f"cannot import {_name_of(node)} (node '{name}'): {cause.rstrip('.')}.\n{way_out}"
    )
