"""Hashes of content: of files, options, code and weights."""

import functools
import hashlib
import importlib.util
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from modelpress.errors import InputError
from modelpress.files.hashes import file_digest, folder_digests
from modelpress.sources.code import Code
from modelpress.sources.model import Model


def digest(*parts: Any) -> str:
    """Hash plain data."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def content_of(value: Any, files: bool = True) -> Any:
    """Options as plain data, with code and, if `files`, each path replaced by a hash of it."""
    if isinstance(value, Code):
        return value.digest()
    if isinstance(value, Path):
        if not files or not value.exists():
            return None
        try:
            return folder_digests(value) if value.is_dir() else file_digest(value)
        except OSError as error:
            raise InputError(f"cannot read {error.filename}: {error.strerror}.") from error
    if isinstance(value, BaseModel | Mapping):
        return [[str(name), content_of(item, files)] for name, item in dict(value).items()]
    if isinstance(value, list | tuple):
        return [content_of(item, files) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(digest(content_of(item, files)) for item in value)
    return value if isinstance(value, str | int | float | None) else repr(value)


@functools.cache
def package_digest(name: str) -> str:
    """The code of a top-level package or module, as it was when this process first asked."""
    spec = importlib.util.find_spec(name)
    folders = (spec and spec.submodule_search_locations) or ()
    if not folders:
        return Code(name, "", Path(spec.origin).parent).digest() if spec and spec.origin else ""
    return digest(*(folder_digests(Path(folder)) for folder in folders))


def weights_digest(model: Model) -> str:
    hashed = hashlib.sha256()
    for name, tensor in named_tensors(model.module):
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
