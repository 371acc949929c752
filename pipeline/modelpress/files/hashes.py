"""Listing and hashing the files in a folder."""

import hashlib
import os
from pathlib import Path


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def folder_digests(folder: Path) -> dict[str, str]:
    """Each file's hash, by its path within the folder."""
    return {path.relative_to(folder).as_posix(): file_digest(path) for path in files_in(folder)}


def files_in(folder: Path) -> list[Path]:
    walk = os.walk(folder, followlinks=True)
    paths = (Path(parent, name) for parent, _, names in walk for name in names)
    return sorted(path for path in paths if path.is_file() and "__pycache__" not in path.parts)
