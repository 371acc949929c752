"""Giving memory back to the system."""

import contextlib
import ctypes
import gc
from collections.abc import Iterator


def release_memory() -> None:
    """Graphs hold cycles, and glibc keeps freed memory, which other processes will need."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


@contextlib.contextmanager
def present_objects_kept() -> Iterator[None]:
    """Searching the objects of torch and a model's library takes half a second each time."""
    gc.collect()
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
