"""Quantizers as QuantizeLinear and DequantizeLinear, and the weights that go with them."""

import numpy as np
import onnx_ir as ir

from modelpress.api import Array, Node, Value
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
    stem = f"{value.name}/transposed" if transposed else f"{value.name}/"

    def store(suffix: str, array: Array) -> Tensor:
        return onnx.weight(stem + suffix, lambda: np.asarray(array, order="C"))

    if value.quantized is None:
        # A tied weight stays one tensor in the file, and runtimes fold the Transpose at load.
        if value.data is None or len(value.users) > 1:
            return onnx.Transpose(value, perm=[1, 0])
        return store("", value.data.T)
    quantized = value.quantized
    integers, scale, axis = quantized.integers, quantized.scale, quantized.axis
    if reads_integers(node):
        integers, axis = (integers.T, 1 - axis) if transposed else (integers, axis)
        zeros = np.zeros(scale.shape, integers.dtype)
        return onnx.DequantizeLinear(
            store(":integers", integers), store(":scale", scale), zeros, axis=axis
        )
    # For a float kernel. Runtimes fold this at load, but run a DequantizeLinear on every call.
    stem = f"{value.name}/"
    narrow = INT4 if quantized.bits <= 4 else integers.dtype
    if scale.ndim == 2:
        integers = integers.reshape(*scale.shape, -1)
    steps = np.expand_dims(scale, -1) if scale.ndim == 2 else quantized.steps()
    result = onnx.cast(store(":narrow", integers.astype(narrow)), "float32")
    if quantized.zero_point is not None:
        zeros = quantized.zero_point.reshape(steps.shape).astype(narrow)
        result = onnx.Sub(result, onnx.cast(store(":zero_point", zeros), "float32"))
    result = onnx.Mul(result, store(":steps", steps))
    result = onnx.Reshape(result, list(value.shape)) if scale.ndim == 2 else result
    return onnx.Transpose(result, perm=[1, 0]) if transposed else result


RULES: dict[str, Rule] = {"fake_quantize": fake_quantize, "round_to": round_to}
