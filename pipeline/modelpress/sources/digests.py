"""Hashes of plain data, of tensors and of a module's weights."""

import hashlib
import json
from collections.abc import Iterator
from typing import Any


def digest(*parts: Any) -> str:
    """Hash plain data."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def module_digest(module: Any) -> str:
    hashed = hashlib.sha256()
    for name, tensor in named_tensors(module):
        hashed.update(f"{name}{tensor.dtype}{tuple(tensor.shape)}".encode())
        hashed.update(_bytes_of(tensor))
    return hashed.hexdigest()


def tensor_digest(tensor: Any) -> str:
    content = hashlib.sha256(_bytes_of(tensor)).hexdigest()
    return digest(str(tensor.dtype), tuple(tensor.shape), content)


def _bytes_of(tensor: Any) -> Any:
    import torch

    dense = tensor.dequantize() if tensor.is_quantized else tensor.detach().to_dense()
    # The stride of a single element may be anything, and a view as bytes needs it to be 1.
    flat = dense.contiguous().reshape(-1).as_strided([dense.numel()], [1])
    return flat.view(torch.uint8).numpy()


def named_tensors(module: Any) -> Iterator[tuple[str, Any]]:
    import torch

    yield from module.named_parameters()
    yield from module.named_buffers()
    for path, child in module.named_modules():
        plain = vars(child).items()
        yield from ((f"{path}.{name}", v) for name, v in plain if isinstance(v, torch.Tensor))
