"""What targets place int8 quantizers with. Where they go is each target's own choice."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from modelpress.ir.graph import Graph, Node, Value
from modelpress.ops.builder import Builder


class Grid(NamedTuple):
    """The integers that an activation is rounded to: real = (integer - zero_point) * scale."""

    scale: float
    zero_point: int
    quant_min: int
    quant_max: int

    @classmethod
    def affine(cls, low: float, high: float) -> "Grid":
        """uint8 over the range, widened so that zero, which padding adds, is exact."""
        low, high = min(low, 0.0), max(high, 0.0)
        scale = _step((high - low) / 255)
        return cls(scale, round(-low / scale), 0, 255)

    @classmethod
    def symmetric(cls, low: float, high: float) -> "Grid":
        """int8 without a zero point."""
        return cls(_step(max(-low, high) / 127), 0, -127, 127)


def _step(width: float) -> float:
    # Runtimes hold scales as float32; a value that was always zero fits any grid.
    return float(np.float32(width)) if width > 1e-20 else 1.0


def is_quantized(node: Node) -> bool:
    """Whether `quantize` gave this node integer weights."""
    weight = node.args.get("weight")
    return isinstance(weight, Value) and weight.quantized is not None


def insert_quantizer(value: Value, grid: Grid, users: Sequence[Node]) -> Value:
    """Make `users`, which share a block, read `value` through a `fake_quantize` node."""
    block, users = users[0].block, list(users)
    assert block is not None
    first = next((node for node in block.nodes if node in users), None)
    scope = (value.producer or users[0]).scope
    rounded = Builder(block, first, scope).op("fake_quantize", input=value, **grid._asdict())
    rounded.range = value.range
    value.replace_uses(rounded, users)
    return rounded


def dequantize_weights(graph: Graph) -> bool:
    """Give each quantized weight the float values of its integers, so that running simulates."""
    weights = [value for value in graph.constants() if value.quantized is not None]
    for weight in weights:
        assert weight.quantized is not None
        weight.data = weight.quantized.dequantize()
    return bool(weights)


def simulated(graph: Graph) -> Graph:
    """A copy that rounds weights and, under a static scheme, activations as most targets do."""
    graph = graph.copy()
    layers = [node for node in graph.nodes if is_quantized(node)]
    if graph.scheme == "affine":
        _round_results(graph, layers)
    if graph.scheme in ("affine", "ncnn"):
        grid = Grid.affine if graph.scheme == "affine" else Grid.symmetric
        for value in dict.fromkeys(node["input"] for node in layers):
            if value.range and not (value.producer and value.producer.op == "fake_quantize"):
                readers = [node for node in layers if node["input"] is value]
                insert_quantizer(value, grid(*value.range), readers)
    dequantize_weights(graph)
    return graph


def _round_results(graph: Graph, layers: Sequence[Node]) -> None:
    """Convolutions give integers, and so does the sum of two such results."""
    rounded: set[Value] = set()
    for node in list(graph.nodes):
        is_sum = node.op == "add" and rounded.issuperset(node.inputs)
        if is_sum or (node.op == "convolution" and node in layers):
            user = node.output.sole_user
            result = user.output if user and user.op in ("relu", "clamp") else node.output
            if result.range and {user.block for user in result.users} == {graph}:
                rounded.add(insert_quantizer(result, Grid.affine(*result.range), result.users))
