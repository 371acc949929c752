"""Stages' results on disk, by key. Each is checked against its hashes before it is used."""

from __future__ import annotations

import contextlib
import fcntl
import logging
import os
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from pydantic import BaseModel

from modelpress.errors import InputError
from modelpress.files.atomic_writes import remove, replacing
from modelpress.files.hashes import file_digest, files_in, folder_digests
from modelpress.files.versioned_json import read_document
from modelpress.sources.digests import digest

log = logging.getLogger(__name__)

FORMAT = 1
ENTRY = "entry.json"
SMALLEST_SHARED = 1 << 16
NOTES = "notes.json"
"""What a result holds for the user and not for later stages, which it therefore cannot change."""


class CacheEntry(BaseModel):
    format: int = FORMAT
    key: str
    uses: str
    files: dict[str, str]


@dataclass(frozen=True)
class Artifact:
    """A stage's result, known by the hash of its content."""

    folder: Path
    digest: str

    @classmethod
    def of(cls, folder: Path, entry: CacheEntry) -> Artifact:
        return cls(folder, digest([item for item in entry.files.items() if item[0] != NOTES]))


@dataclass(frozen=True)
class Stored:
    folder: Path
    uses: str
    files: Mapping[int, int]
    """Their sizes, by inode. Entries share the files that they have in common."""
    last_used: float

    @property
    def bytes(self) -> int:
        return sum(self.files.values())


def bytes_of(entries: Iterable[Stored]) -> int:
    return sum({inode: size for entry in entries for inode, size in entry.files.items()}.values())


class Cache:
    def __init__(self, artifacts: Path) -> None:
        self.artifacts = artifacts
        self.root = artifacts / ".cache"
        self._stages = self.root / "stages"
        self._scratch = self.root / "scratch"
        self._contents = self.root / "contents"
        """A hard link to each large file in the entries, under its hash."""

    @contextlib.contextmanager
    def in_use(self) -> Iterator[Path]:
        """Keep the cache from being trimmed, and give a scratch folder on its file system."""
        with self._lock() as lock:
            if _try_exclusive(lock):
                self._sweep()
            fcntl.flock(lock, fcntl.LOCK_SH)
            scratch = self._scratch / secrets.token_hex(8)
            scratch.mkdir(parents=True)
            try:
                yield scratch
            finally:
                shutil.rmtree(scratch, ignore_errors=True)

    def fetch(self, key: str, warn: Callable[[str], None]) -> Artifact | None:
        """The stored result, if there is one. One that fails its check is removed."""
        folder = self._stages / key
        if not folder.exists():
            return None
        try:
            entry = read_document(CacheEntry, folder / ENTRY, FORMAT, "")
            found = folder_digests(folder)
            del found[ENTRY]
            if (entry.key, entry.files) == (key, found):
                (folder / ENTRY).touch()
                return Artifact.of(folder, entry)
        except (InputError, OSError) as error:
            log.debug("cannot check %s: %s", folder, error)
        self._remove(folder)
        warn("its cache entry was damaged, and is rebuilt.")
        return None

    def store(self, folder: Path, key: str, uses: str, keep: bool) -> Artifact:
        """Hash a finished result and, if `keep`, move it into the cache in one step."""
        entry = CacheEntry(key=key, uses=uses, files=folder_digests(folder))
        if keep:
            for name, content in entry.files.items():
                with contextlib.suppress(OSError):  # Some file systems have no hard links.
                    self._store_once(folder / name, content)
            (folder / ENTRY).write_text(entry.model_dump_json(indent=1), encoding="utf-8")
            self._stages.mkdir(parents=True, exist_ok=True)
            # If another run was first, its entry stays and this run goes on with its own copy.
            with contextlib.suppress(OSError):
                folder = folder.rename(self._stages / key)
        return Artifact.of(folder, entry)

    def _store_once(self, file: Path, content: str) -> None:
        if file.is_symlink() or file.stat().st_size < SMALLEST_SHARED:
            return
        self._contents.mkdir(exist_ok=True)
        known = self._contents / content
        is_known = known.exists() and file_digest(known) == content
        original, twin = (known, file) if is_known else (file, known)
        with replacing(twin) as link:
            link.hardlink_to(original)

    def store_of(self, uses: str) -> Path:
        """The folder that a stage keeps from run to run."""
        folder = self.root / "kept" / uses
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    @contextlib.contextmanager
    def checkpoints(self, key: str) -> Iterator[Path | None]:
        """A folder that stays until the work ends well. None while another run is at that work."""
        folder = self.root / "checkpoints" / key
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            ours = _try_exclusive(descriptor)
            yield folder if ours else None
            if ours:
                shutil.rmtree(folder, ignore_errors=True)
        finally:
            os.close(descriptor)

    def entries(self) -> list[Stored]:
        """Least recently used first."""
        found = []
        for folder in self._stages.glob("*/"):
            try:
                uses = read_document(CacheEntry, folder / ENTRY, FORMAT, "").uses
                last_used = (folder / ENTRY).stat().st_mtime
            except InputError:
                uses, last_used = "(damaged)", 0.0
            sizes = {status.st_ino: status.st_size for status in map(Path.stat, files_in(folder))}
            found.append(Stored(folder, uses, sizes, last_used))
        return sorted(found, key=lambda stored: stored.last_used)

    def trim(self, max_bytes: float) -> list[Stored]:
        """Remove the least recently used entries until the rest fit, and return them."""
        if not self.root.exists():
            return []
        with self._lock() as lock:
            if not _try_exclusive(lock):
                raise InputError(f"a run is using {self.root}. Trim it when that run has ended.")
            entries, removed = self.entries(), []
            while entries and bytes_of(entries) > max_bytes:
                removed.append(entries.pop(0))
                self._remove(removed[-1].folder)
            if not max_bytes:
                for name in ("kept", "checkpoints"):
                    shutil.rmtree(self.root / name, ignore_errors=True)
            self._sweep()
        return removed

    def _lock(self) -> IO[str]:
        try:
            self._scratch.mkdir(parents=True, exist_ok=True)
            return (self.root / "lock").open("a")
        except OSError as error:
            raise InputError(
                f"cannot write to {self.artifacts}: {error.strerror}. "
                "Choose another folder with --artifacts."
            ) from error

    def _remove(self, folder: Path) -> None:
        # By way of a rename, so that no run ever sees half an entry.
        with contextlib.suppress(FileNotFoundError):
            remove(folder.rename(self._scratch / secrets.token_hex(8)))

    def _sweep(self) -> None:
        """Clear up after killed runs. Only safe while no other run holds the lock."""
        for leftover in [*self._scratch.iterdir(), *self.artifacts.glob("*/.*.partial")]:
            remove(leftover)
        for content in self._contents.glob("*"):
            if content.stat().st_nlink == 1:
                remove(content)


def _try_exclusive(lock: IO[str] | int) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
