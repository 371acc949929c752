"""Quantizers: their grids, and the nodes that round activations to them."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import NamedTuple

import numpy as np

from modelpress.host.schemes import GridSpec
from modelpress.ir.graph import Graph, Node, Value
from modelpress.ops.builder import Builder


class Grid(NamedTuple):
    """The integers that an activation is rounded to: real = (integer - zero_point) * scale."""

    scale: float
    """The distance between two neighbours."""
    zero_point: int
    """The integer that stands for zero."""
    quant_min: int
    """The lowest integer."""
    quant_max: int
    """The highest integer."""

    @classmethod
    def affine(cls, low: float, high: float, bits: int = 8) -> "Grid":
        """Unsigned integers over the range, widened so that zero, which padding adds, is exact."""
        low, high, last = min(low, 0.0), max(high, 0.0), 2**bits - 1
        scale = _step((high - low) / last)
        return cls(scale, round(-low / scale), 0, last)

    @classmethod
    def symmetric(cls, low: float, high: float, bits: int = 8) -> "Grid":
        """Signed integers without a zero point."""
        last = 2 ** (bits - 1) - 1
        return cls(_step(max(-low, high) / last), 0, -last, last)

    @classmethod
    def of(cls, value: Value, spec: GridSpec) -> "Grid":
        """The grid of that kind for a value's calibrated range."""
        assert value.range is not None
        return (cls.symmetric if spec.symmetric else cls.affine)(*value.range, spec.bits)


def _step(width: float) -> float:
    # Runtimes hold scales as float32; a value that was always zero fits any grid.
    return float(np.float32(width)) if width > 1e-20 else 1.0


def is_quantized(node: Node) -> bool:
    """Whether `quantize` gave this node integer weights, other than just to store them."""
    weight = node.args.get("weight")
    if not isinstance(weight, Value) or weight.quantized is None:
        return False
    return not weight.quantized.storage_only and node.op != "embedding"


def insert_quantizer(value: Value, grid: Grid, users: Sequence[Node]) -> Value:
    """Make `users`, which share a block, read `value` through a `fake_quantize` node."""
    block, users = users[0].block, list(users)
    assert block is not None
    first = next((node for node in block.nodes if node in users), None)
    return quantize_at(
        Builder(block, first, (value.producer or users[0]).scope), value, grid, users
    )


def quantize_at(builder: Builder, value: Value, grid: Grid, users: Sequence[Node]) -> Value:
    rounded = builder.op("fake_quantize", input=value, **grid._asdict())
    rounded.range = value.range
    value.replace_uses(rounded, users)
    return rounded


def insert_dynamic_quantizers(layers: Iterable[Node], spec: GridSpec) -> None:
    """Make each layer round its input by ranges that are found on every call.

    A linear layer has one for each token, or each group in a token. Others have one per tensor.
    """
    for node in layers:
        grid = asdict(spec)
        if node.op == "linear" and spec.group_size is None:
            grid["group_size"] = node["weight"].shape[1]
        rounded = Builder.at(node).op("fake_quantize_dynamic", input=node["input"], **grid)
        node.update(input=rounded)


def dequantize_weights(graph: Graph) -> bool:
    """Give each quantized weight the float values of its integers, so that running simulates."""
    weights = [value for value in graph.constants() if value.quantized is not None]
    for weight in weights:
        assert weight.quantized is not None
        weight.data = weight.quantized.dequantize()
    return bool(weights)
