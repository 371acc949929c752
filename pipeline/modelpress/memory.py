"""Giving memory back to the system."""

import ctypes
import gc


def release_memory() -> None:
    """Graphs hold cycles, and glibc keeps freed memory, which other processes will need."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
