"""All 255 steps for rectified activations, in a runtime whose int8 has no zero point.

A value x in [0, 2c] is held as x - c, which fills a symmetric grid. That takes no extra layer:
relu(y) - c = clamp(y - c, min=-c), the layer that makes y takes -c into its bias, and a layer that
reads x takes c * sum(w) into its own. A padded convolution would pad with c, so it needs a pad
of -c before it, and gets one only where that is cheap.
"""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from modelpress.ir.graph import Graph, Node, Value
from modelpress.ops.builder import Builder
from modelpress.passes.dead_code import remove_dead_code
from modelpress.passes.quantizers import Grid, is_quantized

_KEEP_AN_OFFSET = ("max_pool", "adaptive_avg_pool", "mean", "reshape", "squeeze", "permute")

_MOST_PADDED_TERMS = 1024
"""A shifted input can double a layer's sums, and longer ones could overflow a Winograd kernel."""


class Shift(NamedTuple):
    """What must change for one quantizer's input to be held with an offset."""

    quantizer: Node
    activation: Node
    writer: Node
    """The layer whose bias lowers the activation's input."""
    values: list[Value]
    """All that are lowered, from the writer's result to the quantizer's."""
    readers: list[Node]
    partners: list[Node]
    """The layers whose results are added to the lowered value, and make up for it."""


def add_zero_points(graph: Graph) -> bool:
    """Give an unsigned grid to each quantizer whose zero point `fold_zero_points` can remove."""
    shifts = list(filter(None, map(_shift_for, graph.nodes)))
    for shift in shifts:
        scale = Grid.symmetric(0, shift.quantizer["input"].range[1] / 2).scale
        shift.quantizer.update(scale=scale, zero_point=-127)
    return bool(shifts)


def fold_zero_points(graph: Graph) -> dict[str, float]:
    """Make every grid symmetric again. Gives how much lower each changed value now is, by name."""
    offsets: dict[str, float] = defaultdict(float)
    shifts = [s for s in map(_shift_for, graph.nodes) if s and s.quantizer["zero_point"]]
    for shift in shifts:
        offset = -shift.quantizer["zero_point"] * shift.quantizer["scale"]
        shift.quantizer.update(zero_point=0)
        _add_to_bias(shift.writer, -offset)
        for reader in shift.readers:
            weight = reader["weight"].data
            _add_to_bias(reader, offset * weight.reshape(len(weight), -1).sum(1, dtype=np.float64))
            if _is_padded(reader):
                _pad_before_rounding(reader, -offset)
        for partner in shift.partners:
            _add_to_bias(partner, offset)
            offsets[partner.output.name] -= offset
        for value in shift.values:
            offsets[value.name] += offset
        _lower_bounds(shift.activation, offset)
    if shifts:
        remove_dead_code(graph)
    return dict(offsets)


def _shift_for(quantizer: Node) -> Shift | None:
    if quantizer.op != "fake_quantize" or not all(map(is_quantized, quantizer.output.users)):
        return None
    value, span = quantizer["input"], quantizer["input"].range
    if span is None or span[1] <= 0:
        return None
    values = [quantizer.output, value]
    while (node := values[-1].producer) and node.op in _KEEP_AN_OFFSET and node["input"].sole_user:
        values.append(node["input"])
    if node is None or not (node.op == "relu" or (node.op == "clamp" and node["min"] == 0)):
        return None
    writer = _writer_of(node["input"])
    readers, partners = list(quantizer.output.users), []
    for user in value.users:
        other = user["other" if user["input"] is value else "input"] if user.op == "add" else None
        if other and (partner := _layer_making(other)):
            partners.append(partner)
        elif user is not quantizer:
            readers.append(user)
    if writer is None or not all(_takes_an_offset(reader, value) for reader in readers):
        return None
    values += dict.fromkeys([node["input"], writer.output])
    return Shift(quantizer, node, writer, values, readers, partners)


def _writer_of(value: Value) -> Node | None:
    """The layer whose bias moves this value and no other: its maker, or one term of a sum."""
    node = value.producer
    terms = node.inputs if node and node.op == "add" and value.sole_user else [value]
    return next(filter(None, map(_layer_making, terms)), None)


def _layer_making(value: Value) -> Node | None:
    node = value.producer
    return node if node and _is_layer(node) and value.sole_user else None


def _takes_an_offset(reader: Node, value: Value) -> bool:
    if not (_is_layer(reader) and _is_padded(reader)):
        return _is_layer(reader)
    # A pooled map is small, and is float anyway. Elsewhere a pad would part two int8 layers.
    is_pooled = value.producer is not None and value.producer.op == "max_pool"
    is_short = math.prod(reader["weight"].shape[1:]) <= _MOST_PADDED_TERMS
    return is_pooled and is_short and reader["input"] is not value


def _is_padded(node: Node) -> bool:
    return any(node.args.get("padding", ()))


def _pad_before_rounding(conv: Node, fill: float) -> None:
    builder, quantizer = Builder.at(conv), conv["input"].producer
    sides = [size for size in reversed(conv["padding"]) for _ in range(2)]
    padded = builder.op("pad", input=quantizer["input"], pad=sides, mode="constant", value=fill)
    rounded = builder.op("fake_quantize", **quantizer.args | {"input": padded})
    conv.update(input=rounded, padding=[0] * len(conv["padding"]))


def _is_layer(node: Node) -> bool:
    if node.op not in ("convolution", "linear") or node.args.get("transposed"):
        return False
    weight, bias = node["weight"], node["bias"]
    has_own_bias = bias is None or (bias.data is not None and bias.shape == weight.shape[:1])
    return weight.data is not None and weight.rank > 1 and has_own_bias


def _add_to_bias(node: Node, amount: float | np.ndarray) -> None:
    bias = np.zeros(node["weight"].shape[0]) if node["bias"] is None else node["bias"].data
    moved = (bias + np.float64(amount)).astype(node.output.dtype)
    node.update(bias=Builder.at(node).graph.constant(moved, f"{node.layer}.bias"))


def _lower_bounds(activation: Node, offset: float) -> None:
    """The result keeps its name, by which it is probed."""
    high = activation.args.get("max")
    activation.op = "clamp"
    activation.update(min=-offset, max=None if high is None else high - offset)
