"""Weights that a build's files hold as integers, and that become float constants at load."""

import math

import numpy as np

from modelpress.api import Array, Builder, Graph, QuantizedWeight, Value
from modelpress_plugins.targets.mkldnn.dialect import STORED_WEIGHT


class StoredForms:
    """Weights in the forms that a build stores, each once however many layers share it."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._forms: dict[tuple[Value, str], Value] = {}

    def __call__(self, weight: Value, array: Array, suffix: str = "") -> Value:
        if (weight, suffix) not in self._forms:
            parameter = weight.parameter and weight.parameter + suffix
            form = self._graph.constant(array, weight.name + suffix, parameter)
            self._forms[weight, suffix] = form
        return self._forms[weight, suffix]

    def __contains__(self, weight: Value) -> bool:
        return (weight, "") in self._forms


def store_integers(graph: Graph, stored: StoredForms) -> bool:
    """Replace each quantized weight that is still read in float by a `STORED_WEIGHT`."""
    weights = [(value, value.quantized) for value in graph.constants() if value.quantized]
    for weight, quantized in weights:
        integers, zero_point = quantized.integers, quantized.zero_point
        # An int8 kernel that shares the integers needs them a byte each.
        bits = 8 if weight in stored else _bits_needed(integers)
        args = {
            "integers": stored(weight, integers if bits == 8 else _packed(integers, bits)),
            "scale": stored(weight, quantized.scale, "_scale"),
            "zero_point": None if zero_point is None else stored(weight, zero_point, "_zero_point"),
            "axis": quantized.axis,
            "bits": bits,
        }
        first = graph.nodes[0] if graph.nodes else None
        weight.replace_uses(Builder(graph, first).node(STORED_WEIGHT, args, [weight.type]).output)
    return bool(weights)


def widen_weights(graph: Graph) -> None:
    """Fold each `STORED_WEIGHT` to the float32 constant that it stands for."""
    for node in [node for node in graph.nodes if node.op == STORED_WEIGHT]:
        integers, bits, zero_point = node["integers"].data, node["bits"], node["zero_point"]
        if bits < 8:
            integers = _unpacked(integers, bits, graph.captured_shape(node.output.shape))
        offsets = None if zero_point is None else zero_point.data
        quantized = QuantizedWeight(integers, node["scale"].data, node["axis"], bits, offsets)
        node.output.replace_uses(graph.constant(quantized.dequantize(), node.output.name))
        node.remove()


def _bits_needed(integers: Array) -> int:
    largest = max(int(integers.max(initial=0)), ~int(integers.min(initial=0)))
    return largest.bit_length() + 1


def _packed(integers: Array, bits: int) -> Array:
    """A row of bytes for each bit of the two's complement, from the lowest."""
    return np.stack([np.packbits(integers.ravel() >> bit & 1) for bit in range(bits)])


def _unpacked(rows: Array, bits: int, shape: tuple[int, ...]) -> Array:
    integers = np.zeros(math.prod(shape), np.uint8)
    for bit, row in enumerate(rows, 8 - bits):
        integers |= np.unpackbits(row, count=integers.size) << bit
    return (integers.view(np.int8) >> 8 - bits).reshape(shape)  # The shift extends the sign.
