"""Weights of float layers, stored as int8 or fp16. A DEQUANTIZE widens each once, at load."""

from collections.abc import Sequence

import numpy as np

from modelpress.api import Array, Graph, ops_tagged
from modelpress_plugins.targets.litert.operators import Operand, Operator, Quantization

_WEIGHTS = {
    "embedding": ("weight",),
    "matmul": ("input", "other"),
    "lstm": ("weight_ih", "weight_hh"),
    "gru": ("weight_ih", "weight_hh"),
}
_HALF = np.finfo(np.float16)
_FEWEST_HALVED = 128
"""A smaller constant would save less than its DEQUANTIZE takes."""


def round_to_fp16(graph: Graph) -> bool:
    """Round the weights, except those that would overflow or mostly vanish."""
    keys = dict.fromkeys(ops_tagged("weighted"), ("weight",)) | _WEIGHTS
    changed = False
    for value in (node[key] for node in graph.walk() for key in keys.get(node.op, ())):
        is_float = value.data is not None and value.dtype == "float32" and not value.quantized
        if is_float and _HALF.smallest_normal <= np.abs(value.data).max(initial=0) <= _HALF.max:
            value.data, changed = value.data.astype(np.float16).astype(np.float32), True
    return changed


def steps_along(weight: Operand, axis: int) -> Array | None:
    """A quantized weight's step for each index of the axis, if they vary along no other."""
    if weight.steps is None:
        return None
    steps = np.moveaxis(weight.steps, axis, 0)
    first = steps[(slice(None), *[slice(1)] * (steps.ndim - 1))]
    return first.ravel() if (steps == first).all() else None


def as_integers(constant: Operand, steps: Array, axis: int, dtype: str = "int8") -> Operand:
    assert constant.data is not None
    spread = steps.reshape([-1 if at == axis else 1 for at in range(constant.data.ndim)])
    integers = np.asarray(np.rint(constant.data / spread.astype(np.float64)), dtype)
    quantization = Quantization(tuple(steps.tolist()), 0, axis)
    return Operand(constant.name, dtype, constant.shape, integers, quantization=quantization)


def store_compactly(operators: Sequence[Operator], use_fp16: bool) -> list[Operator]:
    """Store each float constant in the fewest bits that lose nothing."""
    written, widened = [], {}
    for operator in operators:
        for x in operator.inputs:
            if x not in widened and (stored := _compact(x, use_fp16)):
                widened[x] = Operand(f"{x.name}/float", "float32", x.shape)
                written.append(Operator("DEQUANTIZE", [stored], [widened[x]], operator.node))
        operator.inputs = [widened.get(x, x) for x in operator.inputs]
        written.append(operator)
    return written


def _compact(x: Operand, use_fp16: bool) -> Operand | None:
    if x.data is None or x.dtype != "float32":
        return None
    for axis in range(len(x.shape)):
        if (steps := steps_along(x, axis)) is not None:
            return as_integers(x, steps, axis)
    if not use_fp16 or x.data.size < _FEWEST_HALVED:
        return None
    with np.errstate(over="ignore"):
        half = x.data.astype(np.float16)
    return Operand(x.name, "float16", x.shape, half) if (half == x.data).all() else None
