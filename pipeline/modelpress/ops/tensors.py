"""Moving between NumPy and torch, and between devices."""

from typing import Any

import numpy as np
import torch

from modelpress.ir.nests import instances_in, map_instances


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
    return map_instances((np.ndarray, np.generic), _as_tensor, item)


def _as_tensor(item: Any) -> torch.Tensor:
    array = np.asarray(item)
    shareable = array.flags.writeable and min(array.strides, default=0) >= 0
    return torch.from_numpy(array if shareable else array.copy())


def to_numpy(item: Any) -> Any:
    return map_instances(torch.Tensor, lambda tensor: tensor.numpy(force=True), item)


def to_device(item: Any, device: torch.device) -> Any:
    return map_instances(torch.Tensor, lambda tensor: tensor.to(device), item)


def any_off_cpu(item: Any) -> bool:
    return not all(tensor.is_cpu for tensor in instances_in(torch.Tensor, item))


def contiguous(item: Any) -> Any:
    return map_instances(torch.Tensor, torch.Tensor.contiguous, item)
