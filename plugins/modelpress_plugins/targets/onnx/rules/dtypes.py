"""Runtimes compute on few integer types, so booleans and narrow integers go through int32."""

from modelpress.api import Value
from modelpress_plugins.targets.onnx.emitter import Emitter, Tensor

_NARROW = ("bool", "uint8", "int8", "int16")


def is_float(value: Value) -> bool:
    return value.dtype.startswith("float")


def wide_dtype(value: Value) -> str:
    return "int32" if value.dtype in _NARROW else value.dtype


def widened(onnx: Emitter, value: Value) -> Tensor:
    return onnx.cast(value, wide_dtype(value))


def narrowed(onnx: Emitter, result: Tensor, value: Value) -> Tensor:
    """Give a result that was computed on widened operands the dtype of `value`."""
    return onnx.cast(result, value.dtype) if value.dtype in _NARROW else result
