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
