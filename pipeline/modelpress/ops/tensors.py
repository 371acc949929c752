"""Moving between NumPy and torch."""

from typing import Any

import numpy as np
import torch


def torch_dtype(name: str) -> torch.dtype:
    dtype = getattr(torch, name, None)
    if not isinstance(dtype, torch.dtype):
        raise ValueError(f"'{name}' is not a dtype")
    return dtype


def dtype_name(dtype: Any) -> str:
    """The name of a torch or NumPy dtype."""
    return str(dtype).removeprefix("torch.")


def to_torch(item: Any) -> Any:
    """Turn arrays into tensors, inside lists too, sharing memory where torch can."""
    if isinstance(item, list | tuple):
        return [to_torch(part) for part in item]
    if not isinstance(item, np.ndarray | np.generic):
        return item
    array = np.asarray(item)
    shareable = array.flags.writeable and min(array.strides, default=0) >= 0
    return torch.from_numpy(array if shareable else array.copy())


def to_numpy(item: Any) -> Any:
    if isinstance(item, list | tuple):
        return [to_numpy(part) for part in item]
    return item.numpy(force=True) if isinstance(item, torch.Tensor) else item
