"""ONNX's element types as torch's, and stored tensors as torch's."""

import numpy as np
import onnx_ir as ir
import torch

from modelpress_plugins.importers.onnx.errors import Unsupported

DTYPES = {
    ir.DataType.FLOAT: torch.float32,
    ir.DataType.DOUBLE: torch.float64,
    ir.DataType.FLOAT16: torch.float16,
    ir.DataType.INT64: torch.int64,
    ir.DataType.INT32: torch.int32,
    ir.DataType.INT16: torch.int16,
    ir.DataType.INT8: torch.int8,
    ir.DataType.UINT8: torch.uint8,
    ir.DataType.BOOL: torch.bool,
}
"""The types that a graph can hold."""

ELEMENT_TYPES = {dtype: element_type for element_type, dtype in DTYPES.items()}


def dtype_of(element_type: int) -> torch.dtype:
    if (named := ir.DataType(element_type)) not in DTYPES:
        raise cannot_hold(named)
    return DTYPES[named]


def cannot_hold(element_type: ir.DataType) -> Unsupported:
    return Unsupported(f"a graph cannot hold {element_type.name.lower()} tensors")


def integer_bounds(element_type: ir.DataType) -> tuple[int, int]:
    if not element_type.is_integer():
        raise cannot_hold(element_type)
    count = 2**element_type.bitwidth
    return (-count // 2, count // 2 - 1) if element_type.is_signed() else (0, count - 1)


def to_torch(tensor: ir.TensorProtocol) -> torch.Tensor:
    """A copy. A type that no graph holds, such as int4, is widened to one that has its values."""
    if tensor.dtype in DTYPES:
        return torch.from_numpy(np.array(tensor.numpy(), order="C"))
    if tensor.dtype.is_floating_point():
        return torch.from_numpy(tensor.numpy().astype(np.float32))
    if tensor.dtype.is_integer() and tensor.dtype.bitwidth < 64:
        wide = np.int8 if tensor.dtype.bitwidth < 8 else np.int64
        return torch.from_numpy(tensor.numpy().astype(wide))
    raise cannot_hold(tensor.dtype)
