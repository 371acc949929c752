"""Writes that a kill, a full disk or a power cut cannot leave half done."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path


def write_atomically(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")
        flush(draft)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a free name beside `path`. What is made there moves to `path` if the block ends well."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        yield draft
        draft.replace(path)
    finally:
        remove(draft)


def remove(path: Path) -> None:
    """Remove a file, a link or a folder, as far as it is there and can be."""
    shutil.rmtree(path, ignore_errors=True)
    with contextlib.suppress(OSError):
        path.unlink()


def flush(path: Path) -> None:
    """Force a file, or a folder and all in it, onto the disk."""
    for item in [*path.rglob("*"), path] if path.is_dir() else [path]:
        descriptor = os.open(item, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
