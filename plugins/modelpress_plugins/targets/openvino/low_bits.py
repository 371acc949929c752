"""Weights of 4 or 8 bits in groups, in the form that OpenVINO unpacks inside its kernels."""

import numpy as np
import onnx_ir as ir

from modelpress.api import Array, Node, Value
from modelpress_plugins.targets.onnx.emitter import Emitter, Rule, Tensor
from modelpress_plugins.targets.onnx.generation.low_bits import Blocks
from modelpress_plugins.targets.onnx.rules import rounding
from modelpress_plugins.targets.openvino import rules

ROUNDED_GROUP = 32
"""The kernels round their input to int8 in groups of this size."""
_UNSIGNED = {4: ir.DataType.UINT4.numpy(), 8: np.dtype(np.uint8)}


def _unpacked(onnx: Emitter, value: Value, blocks: Blocks) -> Tensor:
    weight, scales = blocks.weight, blocks.scales
    groups = scales.shape if scales.shape[1] > 1 else scales.shape[:1]

    def stored(part: str, array: Array, are_integers: bool = True) -> Tensor:
        def make() -> Array:
            shaped = array.reshape(*groups, -1) if array.ndim else array
            return (
                blocks.unsigned(shaped).astype(_UNSIGNED[blocks.bits]) if are_integers else shaped
            )

        return onnx.cast(onnx.weight(f"{value.name}/{part}", make), "float32")

    zeros = np.zeros((), np.int8) if weight.zero_point is None else weight.zero_point
    centred = onnx.Sub(stored("integers", weight.integers), stored("zeros", zeros))
    result = onnx.Mul(centred, stored("scales", scales, are_integers=False))
    return onnx.Reshape(result, list(value.shape)) if len(groups) > 1 else result


def linear(onnx: Emitter, node: Node) -> Tensor:
    if (blocks := Blocks.of(node["weight"])) is None:
        return rules.linear(onnx, node)
    weight = onnx.Transpose(_unpacked(onnx, node["weight"], blocks), perm=[1, 0])
    product = onnx.MatMul(node["input"], weight)
    return product if node["bias"] is None else onnx.Add(product, node["bias"])


def embedding(onnx: Emitter, node: Node) -> Tensor:
    if (blocks := Blocks.of(node["weight"])) is None:
        return rounding.embedding(onnx, node)
    return onnx.Gather(_unpacked(onnx, node["weight"], blocks), node["indices"], axis=0)


RULES: dict[str, Rule] = {"linear": linear, "embedding": embedding}
