"""Imports a package's own copies of modelpress and its plugins, under the package's name.

The copies are not edited. Each runs with an `__import__` that turns `modelpress.errors` into
`NAME._code.modelpress.errors`, so packages of several releases can share a process with each other
and with modelpress. This file is copied into each package, and imports only the standard library.
"""

import builtins
import functools
import json
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

CODE = "_code"
CONTENTS = "contents.json"

_TAKE_MODULE_NAMES = (
    "importlib.import_module",
    "importlib.resources.files",
    "importlib.util.find_spec",
    "pkgutil.get_data",
    "pkgutil.resolve_name",
)
_REDIRECTED = ("importlib", "pkgutil")


class PrivateImporter:
    """`versions` are those of the distributions that were copied, by normalized name."""

    def __init__(self, package: str, folder: Path, versions: Mapping[str, str]) -> None:
        self.prefix, self._versions = f"{package}.{CODE}.", versions
        self._copied = {path.name.partition(".")[0] for path in (folder / CODE).iterdir()}
        self._builtins = {**vars(builtins), "__import__": self._import}
        self._wrappers: dict[str, Any] = dict.fromkeys(
            _TAKE_MODULE_NAMES, self._call_with_private_name
        )
        self._wrappers["importlib.metadata.version"] = self._version

    def install(self) -> None:
        sys.meta_path.insert(0, self)

    def module(self, name: str) -> Any:
        """The copy of a module, by the name of the original."""
        return self._import(name, fromlist=("__name__",))

    def holds(self, top_level: str) -> bool:
        return top_level in self._copied

    def imported_library(self, name: str, members: Sequence[str]) -> None:
        """Called when a copy has imported a module from outside the package."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith(self.prefix) else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path, self._builtins)
        return spec

    def _import(
        self,
        name: str,
        globals: Any = None,
        locals: Any = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> Any:
        top_level = name.partition(".")[0]
        # An extension module imports through its caller's `__import__`, with an empty list.
        if level or fromlist == []:
            return __import__(name, globals, locals, fromlist or (), level)
        if self.holds(top_level):
            module = __import__(self.prefix + name, fromlist=fromlist or ())
            return module if fromlist else sys.modules[self.prefix + top_level]
        module = __import__(name, globals, locals, fromlist or ())
        self.imported_library(name, fromlist or ())
        return _Redirected(module, self._wrappers) if top_level in _REDIRECTED else module

    def _call_with_private_name(
        self, function: Callable[..., Any], name: Any, *args: Any, **kwargs: Any
    ) -> Any:
        if not isinstance(name, str) or name.startswith("."):
            return function(name, *args, **kwargs)
        module = name.partition(":")[0]
        if self.holds(module.partition(".")[0]):
            return function(self.prefix + name, *args, **kwargs)
        result = function(name, *args, **kwargs)
        if result is not None and not isinstance(result, ModuleSpec):
            self.imported_library(module, ())
        return result

    def _version(self, version: Callable[[str], str], distribution_name: str) -> str:
        return self._versions.get(normalized(distribution_name)) or version(distribution_name)


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, builtins: dict[str, Any]) -> None:
        super().__init__(name, path)
        self._builtins = builtins

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self._builtins
        super().exec_module(module)


class _Redirected:
    """A standard module, whose functions that take a name as text go through wrappers."""

    def __init__(self, module: ModuleType, wrappers: Mapping[str, Callable[..., Any]]) -> None:
        self._module, self._wrappers = module, wrappers

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._module, name)
        if wrapper := self._wrappers.get(f"{self._module.__name__}.{name}"):
            return functools.partial(wrapper, found)
        return _Redirected(found, self._wrappers) if isinstance(found, ModuleType) else found


def normalized(distribution: str) -> str:
    return re.sub(r"[-_.]+", "-", distribution).lower()


def start(package: str, folder: Path) -> PrivateImporter:
    """Make a package's code importable, and tell its registry which plugins it holds."""
    contents = json.loads((folder / CONTENTS).read_text(encoding="utf-8"))
    importer = PrivateImporter(package, folder, contents["versions"])
    importer.install()
    importer.module("modelpress.host.registry").use_packaged(map(tuple, contents["plugins"]))
    return importer
