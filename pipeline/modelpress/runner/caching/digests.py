"""Hashes of content: of files, options and code."""

import functools
import importlib.util
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from modelpress.errors import InputError
from modelpress.files.hashes import file_digest, folder_digests
from modelpress.sources.code import Code
from modelpress.sources.digests import digest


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
