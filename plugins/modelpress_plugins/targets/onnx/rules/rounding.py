"""Quantizers as QuantizeLinear and DequantizeLinear, and the weights that go with them."""

import numpy as np
import onnx_ir as ir

from modelpress.api import Array, Node, Value, is_quantized
from modelpress_plugins.targets.onnx.emitter import Emitter, Rule, Tensor

INT4 = ir.DataType.INT4.numpy()


def fake_quantize(onnx: Emitter, node: Node) -> Tensor:
    x, ends = node["input"], (node["quant_min"], node["quant_max"])
    limits = np.iinfo("int8" if ends[0] < 0 else "uint8")
    if ends[1] > limits.max or ends[0] < limits.min:
        raise onnx.refuse(f"the integers from {ends[0]} to {ends[1]} do not fit 8 bits")
    if ends != (limits.min, limits.max):
        x = onnx.Clip(x, *(np.float32((end - node["zero_point"]) * node["scale"]) for end in ends))
    grid = np.float32(node["scale"]), limits.dtype.type(node["zero_point"])
    return onnx.DequantizeLinear(onnx.QuantizeLinear(x, *grid), *grid)


def round_to(onnx: Emitter, node: Node) -> Tensor:
    narrow = {"bf16": "bfloat16", "fp16": "float16"}[node["precision"]]
    return onnx.cast(onnx.cast(node["input"], narrow), "float32")


def reads_integers(node: Node) -> bool:
    producer = node["input"].producer
    return producer is not None and producer.op == "fake_quantize"


def stored(onnx: Emitter, node: Node, name: str, transposed: bool = False) -> Tensor | None:
    """A node's weight or bias, stored as integers if it has them."""
    value: Value | None = node[name]
    if value is None or (value.quantized is None and not transposed):
        return value
    if value.quantized is None:
        # A tied weight stays one tensor in the file, and runtimes fold the Transpose at load.
        if value.data is None or len(value.users) > 1:
            return onnx.Transpose(value, perm=[1, 0])
        return _store(onnx, value, "transposed", value.data.T)
    if is_quantized(node) and reads_integers(node):
        return for_int8_kernel(onnx, value, transposed)
    result = _widened(onnx, value)
    return onnx.Transpose(result, perm=[1, 0]) if transposed else result


def for_int8_kernel(onnx: Emitter, value: Value, transposed: bool) -> Tensor:
    """A DequantizeLinear of the integers, which runtimes merge with the product that reads it."""
    quantized = value.quantized
    assert quantized is not None
    if transposed and (len(value.users) == 1 or all(map(_is_matmul, value.users))):
        integers = _store(onnx, value, "transposed:integers", quantized.integers.T)
    else:
        integers = _store(onnx, value, ":integers", quantized.integers)
        integers = onnx.Transpose(integers, perm=[1, 0]) if transposed else integers
    return onnx.DequantizeLinear(
        integers,
        _store(onnx, value, ":scale", quantized.scale),
        np.zeros(quantized.scale.shape, quantized.integers.dtype),
        axis=1 - quantized.axis if transposed else quantized.axis,
    )


def embedding(onnx: Emitter, node: Node) -> Tensor:
    """Only the rows that are picked are widened, so the table stays int8 in memory."""
    table, indices = node["weight"], node["indices"]
    quantized = table.quantized
    by_row = quantized and quantized.axis == 0 and quantized.scale.shape == table.shape[:1]
    if not by_row or quantized.bits <= 4 or quantized.zero_point is not None:
        return onnx.Gather(stored(onnx, node, "weight"), indices, axis=0)
    rows = onnx.Gather(_store(onnx, table, ":integers", quantized.integers), indices, axis=0)
    steps = onnx.Gather(_store(onnx, table, ":steps", quantized.steps()), indices, axis=0)
    return onnx.Mul(onnx.cast(rows, "float32"), steps)


def _widened(onnx: Emitter, value: Value) -> Tensor:
    """For a float kernel. Runtimes fold this at load, but run a DequantizeLinear on every call."""
    quantized = value.quantized
    assert quantized is not None
    integers, scale = quantized.integers, quantized.scale
    narrow = INT4 if quantized.bits <= 4 else integers.dtype
    is_plain = quantized.bits > 4 and scale.ndim < 2
    if scale.ndim == 2:
        integers = integers.reshape(*scale.shape, -1)
    steps = np.expand_dims(scale, -1) if scale.ndim == 2 else quantized.steps()
    part = ":integers" if is_plain else ":narrow"
    result = onnx.cast(_store(onnx, value, part, integers.astype(narrow)), "float32")
    if quantized.zero_point is not None:
        zeros = quantized.zero_point.reshape(steps.shape).astype(narrow)
        result = onnx.Sub(result, onnx.cast(_store(onnx, value, ":zero_point", zeros), "float32"))
    result = onnx.Mul(result, _store(onnx, value, ":steps", steps))
    return onnx.Reshape(result, list(value.shape)) if scale.ndim == 2 else result


def _is_matmul(node: Node) -> bool:
    return node.op == "linear" and node["input"].rank != 2


def _store(onnx: Emitter, value: Value, part: str, array: Array) -> Tensor:
    return onnx.weight(f"{value.name}/{part}", lambda: np.asarray(array, order="C"))


RULES: dict[str, Rule] = {"fake_quantize": fake_quantize, "round_to": round_to}
