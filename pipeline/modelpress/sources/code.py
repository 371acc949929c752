"""The user's own Python, named in a recipe as `file.py:function` or `module:function`."""

from __future__ import annotations

import ast
import hashlib
import importlib
import importlib.util
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationInfo
from pydantic_core import core_schema

from modelpress.errors import InputError, describe
from modelpress.options import resolve_path
from modelpress.sources.module_reloading import forget_stale_modules, noting_imports


@dataclass(frozen=True)
class Code:
    """An option that names a function. A stage that is given one is never cached."""

    location: str
    """An absolute file path, or a module's name."""
    function: str
    """The function's name there."""
    folder: Path
    """Where the user's modules are looked for first."""

    @classmethod
    def parse(cls, text: Any, info: ValidationInfo) -> Code:
        """Read `file.py:function` or `module:function`, relative to the recipe's folder."""
        if isinstance(text, Code):
            return text
        location, _, function = str(text).rpartition(":")
        if not isinstance(text, str) or not location or not function.isidentifier():
            raise ValueError(f"expected file.py:function or module:function, not {text!r}")
        if not location.endswith(".py"):
            return cls(location, function, resolve_path(".", text, info))
        path = resolve_path(location, text, info)
        if not path.is_file():
            raise ValueError(f"{path} does not exist")
        return cls(str(path), function, path.parent)

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> core_schema.CoreSchema:
        return core_schema.with_info_plain_validator_function(
            cls.parse,
            json_schema_input_schema=core_schema.str_schema(),
            serialization=core_schema.to_string_ser_schema(),
        )

    def __str__(self) -> str:
        return f"{self.location}:{self.function}"

    def load(self) -> Callable[..., Any]:
        """Import the function as it is on disk now."""
        if str(self.folder) in sys.path:
            sys.path.remove(str(self.folder))
        sys.path.insert(0, str(self.folder))
        forget_stale_modules(self.folder, self._files())
        try:
            with noting_imports():
                module = self._import()
        except (Exception, SystemExit) as error:
            raise InputError(f"cannot import {self.location}: {describe(error)}") from error
        function = getattr(module, self.function, None)
        if not callable(function):
            raise InputError(f"{self.location} has no function '{self.function}'.")
        return noting_imports()(function)

    def digest(self) -> str:
        """A hash of the function's name, its file, and the local files that this imports."""
        contents = [self.function.encode(), *(path.read_bytes() for path in self._files())]
        return hashlib.sha256(b"\0".join(contents)).hexdigest()

    def _import(self) -> Any:
        if not self.location.endswith(".py"):
            return importlib.import_module(self.location)
        # Not the bare stem, which could be that of an installed module: `torch.py`, `data.py`.
        name = f"_recipe_{Path(self.location).stem}"
        spec = importlib.util.spec_from_file_location(name, self.location)
        assert spec is not None and spec.loader is not None
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    def _files(self) -> list[Path]:
        """The function's file, and the files beside it that it imports, directly or not."""
        if self.location.endswith(".py"):
            roots, pending = [self.folder], [Path(self.location)]
        else:
            folders = [self.folder, *map(Path, sys.path)]
            roots = [f for f in folders if any(_module_files(f, self.location))][:1]
            pending = [file for root in roots for file in _module_files(root, self.location)]
            # In site-packages, everything is "beside" the file: follow only its own package.
            roots = [root for root in roots if root.name != "site-packages"]
        found: dict[Path, None] = {}
        while pending:
            path = pending.pop()
            if path not in found:
                found[path] = None
                pending += _imports_of(path, roots)
        return list(found)


def holds_code(options: Any) -> bool:
    """Whether options name a function of the user's, at any depth."""
    if isinstance(options, Code):
        return True
    if isinstance(options, BaseModel | Mapping):
        return any(map(holds_code, dict(options).values()))
    if is_dataclass(options):
        return any(holds_code(getattr(options, field.name)) for field in fields(options))
    return isinstance(options, list | tuple | set | frozenset) and any(map(holds_code, options))


def _module_files(root: Path, dotted: str) -> Iterator[Path]:
    for part in filter(None, dotted.split(".")):
        root = root / part
        yield from (f for f in (root / "__init__.py", root.with_suffix(".py")) if f.is_file())


def _imports_of(path: Path, roots: list[Path]) -> Iterator[Path]:
    try:
        tree = ast.parse(path.read_bytes())
    except SyntaxError:
        return  # Importing it reports the error.
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix, level = getattr(node, "module", None) or "", getattr(node, "level", 0)
            for root in list(path.parents)[level - 1 : level] if level else roots:
                for alias in node.names:
                    yield from _module_files(root, f"{prefix}.{alias.name}")
