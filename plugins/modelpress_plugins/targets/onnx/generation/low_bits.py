"""Weights of 4 or 8 bits in blocks, as the runtimes' kernels for language models read them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from modelpress.api import (
    Array,
    Graph,
    GridSpec,
    Node,
    QuantizedWeight,
    Value,
    insert_dynamic_quantizers,
)
from modelpress_plugins.targets.onnx.emitter import Emitter, Rule, Tensor
from modelpress_plugins.targets.onnx.rules import products, rounding

MICROSOFT = "com.microsoft"
BLOCKS = (256, 128, 64, 32, 16)
"""The sizes that ONNX Runtime has kernels for."""
ROW_BLOCK = 64
"""The largest for a weight with one scale per row. The input is rounded in the same blocks, and an
outlier coarsens all of its own."""
_ROUNDS_INPUT_TO_INT8 = 4


@dataclass(frozen=True)
class Blocks:
    """A matrix of unsigned integers, with a scale and a zero point for each group in a row."""

    weight: QuantizedWeight
    size: int
    """Of a block. A group is one or more."""

    @classmethod
    def of(cls, value: Value) -> "Blocks | None":
        weight = value.quantized
        if weight is None or weight.integers.ndim != 2 or weight.axis != 0:
            return None
        rows, columns = weight.integers.shape
        if weight.scale.shape[:1] != (rows,):
            return None
        group = columns // weight.scale[0].size
        largest = ROW_BLOCK if group == columns else group
        size = next((size for size in BLOCKS if size <= largest and group % size == 0), None)
        return None if size is None else cls(weight, size)

    @property
    def bits(self) -> int:
        return 4 if self.weight.bits <= 4 else 8

    @cached_property
    def scales(self) -> Array:
        """[rows, groups], in float16 if that changes none."""
        scales = self.weight.scale.reshape(len(self.weight.scale), -1)
        with np.errstate(over="ignore"):
            halves = scales.astype(np.float16)
        return halves if (halves == scales).all() else scales

    def unsigned(self, integers: Array) -> Array:
        return (integers.astype(np.int16) + 2 ** (self.bits - 1)).astype(np.uint8)

    def packed(self, integers: Array) -> Array:
        """Two 4-bit numbers to a byte along the last axis, the first in the lower half."""
        numbers = self.unsigned(integers)
        if self.bits == 8:
            return numbers
        numbers = np.pad(numbers, [(0, 0), (0, numbers.shape[1] % 2)])
        return numbers[:, 0::2] | numbers[:, 1::2] << 4


def has_low_bits(graph: Graph) -> bool:
    return graph.scheme is not None and graph.scheme.activations is None


def simulate_rounding(graph: Graph, size: int | None = None) -> bool:
    """The kernels round their input to int8, in the weight's blocks or in those of `size`."""
    layers = [(n, Blocks.of(n["weight"])) for n in graph.walk() if n.op == "linear"]
    for node, blocks in layers:
        if blocks is not None:
            insert_dynamic_quantizers([node], GridSpec(group_size=size or blocks.size))
    return any(blocks for _, blocks in layers)


def _operands(onnx: Emitter, value: Value, blocks: Blocks) -> list[Tensor | None]:
    """A table and the layer that is tied to it get the same tensors."""
    weight, rows = blocks.weight, len(blocks.scales)
    count = weight.integers.shape[1] // blocks.size
    repeats = count // blocks.scales.shape[1]
    data = onnx.weight(f"{value.name}/blocks", lambda: blocks.packed(weight.integers))
    scales: Tensor = onnx.weight(f"{value.name}/scales", lambda: blocks.scales)
    if blocks.scales.dtype != np.float32:
        scales = onnx.cast(scales, "float32")
    if repeats > 1:
        spread = onnx.Expand(onnx.Unsqueeze(scales, [2]), [1, 1, repeats])
        scales = onnx.Reshape(spread, [rows, count])
    if (zeros := weight.zero_point) is None:
        return [data, scales, None]
    repeated = zeros.reshape(rows, -1).repeat(repeats, axis=1)
    return [data, scales, onnx.weight(f"{value.name}/zeros", lambda: blocks.packed(repeated))]


def linear(onnx: Emitter, node: Node) -> Tensor:
    if (blocks := Blocks.of(node["weight"])) is None:
        return products.linear(onnx, node)
    data, scales, zeros = _operands(onnx, node["weight"], blocks)
    rows, columns = node["weight"].shape
    return onnx.MatMulNBits(
        node["input"],
        onnx.Reshape(data, [rows, columns // blocks.size, -1]),
        scales,
        zeros,
        None,
        node["bias"],
        K=columns,
        N=rows,
        bits=blocks.bits,
        block_size=blocks.size,
        accuracy_level=_ROUNDS_INPUT_TO_INT8,
        domain=MICROSOFT,
    )


def embedding(onnx: Emitter, node: Node) -> Tensor:
    if (blocks := Blocks.of(node["weight"])) is None:
        return rounding.embedding(onnx, node)
    data, scales, zeros = _operands(onnx, node["weight"], blocks)
    return onnx.GatherBlockQuantized(
        data,
        node["indices"],
        scales,
        zeros,
        bits=blocks.bits,
        block_size=blocks.size,
        gather_axis=0,
        quantize_axis=1,
        domain=MICROSOFT,
    )


RULES: dict[str, Rule] = {"linear": linear, "embedding": embedding}
