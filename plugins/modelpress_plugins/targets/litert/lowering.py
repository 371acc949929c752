"""From the graph to operators, a node at a time."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from modelpress.api import Graph, Node, UnsupportedOp, Value, lowering_rules, map_values, trait
from modelpress_plugins.targets.litert.layouts import Order, channels_last, in_order
from modelpress_plugins.targets.litert.network import Network, Refusal
from modelpress_plugins.targets.litert.operators import Operand, Shape
from modelpress_plugins.targets.litert.rules import RULES
from modelpress_plugins.targets.litert.tensors import Tensor

_COMPUTED_IN = {
    **dict.fromkeys(("float64", "float16"), "float32"),
    **dict.fromkeys(("int16", "int8", "uint8"), "int32"),
}
"""Few kernels take these dtypes."""

_REFUSED = {
    "if": "it branches on its data",
    "loop": "it loops as long as its data says",
    "sequence": "it builds a list whose length depends on the input",
}


class Lowering:
    """The operators of a graph, and the tensor that holds each of its values."""

    def __init__(self, graph: Graph, images_last: bool) -> None:
        self.net, self._images_last = Network(), images_last
        self.tensors: dict[Value, Tensor] = {}
        self.inputs = [self._input(value) for value in graph.inputs]
        self.outputs: list[Operand] = []
        rules = RULES | lowering_rules("litert")
        for node in graph.nodes:
            self.net.node = node
            try:
                self._lower(node, rules)
            except Refusal as refusal:
                raise UnsupportedOp("litert", node, str(refusal), refusal.way_out) from None
        for value in graph.outputs:
            self.outputs.append(self._output(value))

    def order_in_file(self, value: Value) -> Order:
        """Of an input's or an output's axes."""
        is_moved = self._images_last and value.rank == 4
        return channels_last(4) if is_moved else tuple(range(value.rank))

    def _input(self, value: Value) -> Operand:
        order = self.order_in_file(value)
        operand = Operand(value.name, value.dtype, in_order(_shape(value), order))
        self.tensors[value] = Tensor(self.net, operand, order).to(_computed_dtype(value))
        return operand

    def _output(self, value: Value) -> Operand:
        """A tensor of its own, also for an input, a constant, or a value that is returned twice."""
        self.net.node = value.producer or Node("output", {})
        operand = self._tensor(value).to(value.dtype).arranged(self.order_in_file(value))
        if operand.producer is None or operand in self.outputs:
            sizes = Tensor.of(self.net, operand).sizes()
            operand = self.net.op("RESHAPE", [operand, sizes], operand.shape)
            while operand in self.outputs:
                operand = self.net.op("RESHAPE", [operand, sizes], operand.shape)
        return operand

    def _tensor(self, value: Value) -> Tensor:
        if value not in self.tensors:
            operand = self.net.constant(value.data, _computed_dtype(value), value.name)
            if value.quantized is not None:
                operand.steps = np.broadcast_to(
                    value.quantized.steps(), value.quantized.integers.shape
                )
            self.tensors[value] = Tensor.of(self.net, operand)
        return self.tensors[value]

    def _size(self, value: Value) -> int | Tensor:
        tensor = self._tensor(value)
        return tensor.to("int32") if tensor.data is None else int(tensor.data)

    def _lower(self, node: Node, rules: Mapping[str, Any]) -> None:
        if node.op not in rules:
            raise Refusal(_REFUSED.get(node.op, "it has no rule for that op"))
        kinds = trait(node.op).arguments or {}
        args = {
            name: map_values(item, self._size if "size" in kinds.get(name, "") else self._tensor)
            for name, item in node.args.items()
        }
        results = rules[node.op](self.net, **args)
        results = results if isinstance(results, Sequence) else [results]
        for value, result in zip(node.outputs, results, strict=True):
            # A narrow dtype rounds or wraps around, as in the source.
            result = result.to(value.dtype) if value.dtype != "float64" else result
            self.tensors[value] = _with_known_sizes(result.to(_computed_dtype(value)), value)


def _computed_dtype(value: Value) -> str:
    return _COMPUTED_IN.get(value.dtype, value.dtype)


def _shape(value: Value) -> Shape:
    return tuple(size if isinstance(size, int) else None for size in value.shape)


def _with_known_sizes(tensor: Tensor, value: Value) -> Tensor:
    """The graph may know sizes that a rule could not work out."""
    pairs = list(zip(tensor.shape, _shape(value), strict=False))
    if tensor.rank != value.rank or any(None not in p and p[0] != p[1] for p in pairs):
        raise Refusal(f"its rule gives the shape {list(tensor.shape)} for {value.type}")
    sizes = [made if stated is None else stated for made, stated in pairs]
    tensor.operand.shape = in_order(sizes, tensor.order)
    return tensor
