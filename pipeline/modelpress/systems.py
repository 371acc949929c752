"""Which systems can run recipes. This imports nothing that another system lacks."""

import importlib
import sys

UNSUPPORTED = "modelpress supports Linux and other POSIX systems only. On Windows, use WSL 2."


def is_supported() -> bool:
    try:
        importlib.import_module("fcntl")  # For the cache's locks.
    except ImportError:
        return False
    return sys.platform != "win32"
