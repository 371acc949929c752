"""Keeping loaded builds usable across `os.fork`, which leaves the child none of their threads."""

import ctypes
import os
import re
import sys
import weakref
from pathlib import Path

_MAPS = Path("/proc/self/maps")
_LIBGOMP = re.compile(rb"/.*/libgomp[^/\n]*\.so[.\d]*$", re.MULTILINE)
_OMP_PAUSE_SOFT = 1

_runs: weakref.WeakKeyDictionary[object, object] = weakref.WeakKeyDictionary()
_started: set[str] = set()
"""The targets whose runtimes have been started, here or before a fork."""
_inherited: set[str] = set()
"""Those that a parent started, and that this process has not loaded a build of."""


def protect_from_fork(build: object, target: str, run: object) -> None:
    """Note a build that has been loaded. `run` is its runtime's object."""
    _runs[build] = run
    _started.add(target)
    if target in _inherited:
        # With its last model a runtime may shut down its pool, which lists the parent's threads.
        _inherited.discard(target)
        _never_free(run)


def _never_free(run: object) -> None:
    """Not even when Python exits."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(run))


def _stop_openmp_threads() -> None:
    """GNU OpenMP would wait in the child for the parent's pool. Each side starts a new one.

    Wheels bring copies of their own, so there may be several.
    """
    if _MAPS.exists():
        for path in set(_LIBGOMP.findall(_MAPS.read_bytes())):
            library = ctypes.CDLL(os.fsdecode(path), os.RTLD_NOLOAD)
            if hasattr(library, "omp_pause_resource_all"):
                library.omp_pause_resource_all(_OMP_PAUSE_SOFT)


def _after_fork() -> None:
    _inherited.update(_started)
    for run in _runs.values():
        _never_free(run)  # Its destructor would wait for the parent's threads.
    if _started and (torch := sys.modules.get("torch")):
        # This makes torch replace its second pool, which it would otherwise wait for at exit.
        torch.set_num_threads(torch.get_num_threads())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_stop_openmp_threads, after_in_child=_after_fork)
