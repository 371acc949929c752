"""Keeping the user's modules up to date in a process that runs more than one recipe."""

import contextlib
import functools
import importlib
import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any

_NOT_THE_USERS = tuple(
    f"{folder}/"
    for folder in (
        *(sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()),
        *("/dev", "/proc", "/sys"),
    )
)

_watching = ContextVar("watching", default=False)
_folders: set[Path] = set()
"""The folder of the code that was loaded last, if any."""
_modules: set[str] = set()
"""The names of the modules that the user's code has imported, but for installed ones."""
_stamps: dict[Path, tuple[int, ...] | None] = {}
"""Each file that the user's code has read or imported, as it was then."""


@contextlib.contextmanager
def noting_imports() -> Iterator[None]:
    """Note the modules that are imported meanwhile, from any folder, and the files read."""
    _install_hook()
    count, token = len(sys.modules), _watching.set(True)
    # Bytecode is trusted by size and whole seconds, so it could hide a quick edit.
    wrote_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    finally:
        sys.dont_write_bytecode = wrote_bytecode
        _watching.reset(token)
        if len(sys.modules) > count:
            names = list(sys.modules)
            _note_modules(names[count:], set(names[:count]))


def forget_stale_modules(folder: Path, own_files: list[Path]) -> None:
    """Drop the user's modules if a file has changed since, or they were for another folder."""
    if folder not in _folders or any(_stamp(file) != stamp for file, stamp in _stamps.items()):
        for name in _modules:
            sys.modules.pop(name, None)
        for noted in (_folders, _modules, _stamps):
            noted.clear()
        importlib.invalidate_caches()
    _folders.add(folder)
    _stamps.update({file: _stamp(file) for file in own_files})
    paths = set(map(str, own_files))  # The calling program may have imported these itself.
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and file in paths and name != "__main__":
            _modules.add(name)


def _note_modules(new: list[str], earlier: set[str]) -> None:
    for name in new:
        package = name.partition(".")[0]
        # Not a further part of a package that somebody else has imported.
        if (package in _modules or package not in earlier) and (files := _files_of(name)):
            _modules.add(name)
            _stamps.update({file: _stamp(file) for file in files if file.is_file()})


def _files_of(name: str) -> list[Path]:
    """A module's file, or the folders of a package without one, unless it is installed."""
    members = getattr(sys.modules.get(name), "__dict__", {})
    file = members.get("__file__")
    places = [file] if isinstance(file, str) else list(members.get("__path__") or ())
    return [Path(p) for p in places if Path(p).is_absolute() and not p.startswith(_NOT_THE_USERS)]


@functools.cache
def _install_hook() -> None:
    sys.addaudithook(_note_read)


def _note_read(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and _watching.get():
        name, _, flags = arguments
        if not isinstance(name, int) and flags & os.O_ACCMODE == os.O_RDONLY:
            file = Path(os.fsdecode(name)).absolute()
            if not str(file).startswith(_NOT_THE_USERS) and file not in _stamps:
                _stamps[file] = _stamp(file)


def _stamp(file: Path) -> tuple[int, ...] | None:
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns
