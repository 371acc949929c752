"""From the pnnx operator graph to ncnn layers."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from modelpress.api import (
    Graph,
    Node,
    UnsupportedOp,
    Value,
    is_quantized,
    lowering_rules,
    map_values,
    run_node,
    trait,
)
from modelpress_plugins.targets.ncnn import layouts, module_rules
from modelpress_plugins.targets.ncnn.layer_builder import size_params
from modelpress_plugins.targets.ncnn.network import Network, Tensor
from modelpress_plugins.targets.ncnn.recurrent_loops import recurrence_of
from modelpress_plugins.targets.ncnn.rules import RULES
from modelpress_plugins.targets.ncnn.rules.recurrent import from_loop
from modelpress_plugins.targets.ncnn.sizes import DynamicSize, Inexpressible, Size, is_fixed
from modelpress_plugins.targets.pnnx.operators import Operator

_TAKE_COMPUTED_SIZES = ("select", "interpolate")
"""Their rules get a tensor for a size that is known only when the model runs."""
_LIST_OPS = ("sequence", "loop", "sequence_cat")
_REASONS = {
    "if": "it has no branches, and which one runs depends on the data",
    "loop": "it has no loops, and how often this one runs depends on the input",
    "sequence": "it has no lists, and this one's length depends on the input",
    **dict.fromkeys(("nonzero", "torchvision::nms"), "its output size depends on the data"),
    "isnan": "its layers do not keep NaN apart from numbers",
}


def lower(graph: Graph, operators: Sequence[Operator], sizes: Mapping[str, int]) -> Network:
    """`sizes` fixes some dynamic dimensions."""
    lowering = _Lowering(sizes)
    net = lowering.net
    for index, value in enumerate(graph.inputs):
        net.operator = f"in{index}"
        with _as_unsupported_op(Node("pnnx::Input", {})):
            lowering.add_input(value)
    for operator in operators:
        net.operator = operator.name
        if operator.nodes and not lowering.add_module(operator):
            for node in operator.nodes:
                lowering.add_node(node)
    for index, value in enumerate(graph.outputs):
        net.operator, net.node = f"out{index}", value.producer or Node("pnnx::Output", {})
        with _as_unsupported_op(net.node):
            tensor = net.tensor(value)
            blob = tensor.view(layouts.natural(tensor.shape))
            net.outputs.append(Tensor(net, tensor.shape, blob))
    return net


@contextmanager
def _as_unsupported_op(node: Node) -> Iterator[None]:
    try:
        yield
    except Inexpressible as refusal:
        raise UnsupportedOp("ncnn", node, str(refusal), refusal.way_out) from None


class _Lowering:
    def __init__(self, sizes: Mapping[str, int]) -> None:
        self.net = Network()
        self.sizes = sizes
        self.rules = RULES | lowering_rules("ncnn")

    def size(self, dim: Any) -> Size:
        return self.sizes.get(dim, DynamicSize((dim,))) if isinstance(dim, str) else dim

    def add_input(self, value: Value) -> None:
        shape = tuple(map(self.size, value.shape))
        layout = layouts.natural(shape)
        if _is_only_looked_up(value) and (is_fixed(*shape) or len(layout) == 1):
            self.net.tokens.add(value)
            layout = (math.prod(shape),)
        params = size_params(layout) if is_fixed(*layout) else {}
        self.net.tensors[value] = self.net.layer("Input", [], layout, params, shape=shape)

    def add_module(self, operator: Operator) -> bool:
        rule, values = module_rules.RULES.get(operator.type), [o.value for o in operator.inputs]
        result = operator.outputs[0].value
        if rule is None or len(operator.outputs) > 1 or any(map(is_quantized, operator.nodes)):
            return False
        assert result is not None and result.producer is not None
        # The layer belongs to the whole module, and not to whichever part of it came last.
        scope = min((node.scope for node in operator.nodes), key=len)
        self.net.node = Node(result.producer.op, {}, scope=scope)
        with _as_unsupported_op(self.net.node):
            tensor = rule(self.net, operator, *map(self.net.tensor, filter(None, values)))
        if tensor is not None:
            self.net.tensors[result] = tensor
        return tensor is not None

    def add_node(self, node: Node) -> None:
        self.net.node = node
        with _as_unsupported_op(node):
            results = self.results_of(node)
            results = results if isinstance(results, list | tuple) else [results]
            for value, tensor in zip(node.outputs, results, strict=True):
                if tensor is not None:
                    self.net.tensors[value] = self.checked(value, tensor)
                elif value.users:
                    raise Inexpressible("it gives only the first of its results")

    def results_of(self, node: Node) -> Any:
        net = self.net
        if node.op == "if" and (condition := net.tensor(node["condition"]).number) is not None:
            block = node.blocks[0 if condition else 1]
            for inner in block.nodes:
                self.add_node(inner)
            return list(map(net.tensor, block.outputs))
        if node.op in _LIST_OPS and (results := self.results_of_recurrence(node)):
            return results
        if not node.blocks and not any(value.type.sequence for value in node.outputs):
            known = {value: net.tensor(value).data for value in node.inputs}
            if all(data is not None for data in known.values()):
                given = {v: torch.from_numpy(np.array(data, v.dtype)) for v, data in known.items()}
                return [net.constant(result.numpy()) for result in run_node(node, given)]
        if node.op not in self.rules:
            raise Inexpressible(_REASONS.get(node.op, "modelpress has no ncnn rule for it"))
        return self.rules[node.op](net, **{key: self.argument(node, key) for key in node.args})

    def results_of_recurrence(self, node: Node) -> list[Tensor] | None:
        """A recurrent layer gives its loop's list of states as one stacked tensor."""
        net = self.net
        if node.op == "sequence_cat":
            return [net.tensor(node["input"])] if _stacks(node) else None
        if node.op == "sequence":
            is_start = all(user.op == "loop" and recurrence_of(user) for user in node.output.users)
            return [net.constant([])] if is_start else None
        found = recurrence_of(node)
        if not (found and all(map(_stacks, node.outputs[0].users))):
            return None
        sequence, states = net.tensor(found.sequence), map(net.tensor, node["carried"][1:])
        if net.tensor(node["count"]).as_size != sequence.shape[0]:
            return None
        return from_loop(found, sequence, list(states))

    def argument(self, node: Node, key: str) -> Any:
        def convert(value: Value) -> Any:
            tensor = self.net.tensor(value)
            if not (trait(node.op).arguments or {}).get(key, "").startswith("size"):
                return tensor
            if tensor.as_size is None and node.op not in _TAKE_COMPUTED_SIZES:
                raise Inexpressible(f"its `{key}` is known only when it runs")
            return tensor if tensor.as_size is None else tensor.as_size

        return map_values(node[key], convert)

    def checked(self, value: Value, tensor: Tensor) -> Tensor:
        """Check a rule's result against the graph's shape, and adopt the graph's known sizes."""
        if value.type.sequence:
            return tensor
        known = list(map(self.size, value.shape))
        pairs = list(zip(known, tensor.shape, strict=False))
        differs = any(a is not None and is_fixed(a, b) and a != b for a, b in pairs)
        if differs or value.rank != tensor.rank:
            raise Inexpressible(f"its rule gives the shape {list(tensor.shape)} for {value.type}")
        if tensor.data is not None:
            return self.net.constant(tensor.data.astype(value.dtype, copy=False))
        return tensor.reshape(*(b if a is None or is_fixed(b) else a for a, b in pairs))


def _stacks(node: Node) -> bool:
    return node.op == "sequence_cat" and node["dim"] == 0 and node["stack"]


def _is_only_looked_up(value: Value) -> bool:
    lookups = [node for node in value.users if node.op != "size"]
    return bool(lookups) and all(
        node.op == "embedding" and node["weight"].data is not None for node in lookups
    )
