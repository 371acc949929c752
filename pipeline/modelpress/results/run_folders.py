"""Run folders, which appear whole or not at all, and the `latest` link."""

import secrets
import shutil
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path

from modelpress.files.atomic_writes import flush, link_atomically
from modelpress.reports.writing import write_reports
from modelpress.results.manifest import Manifest


def new_run_id(started: datetime) -> str:
    return f"{started:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def write_run_folder(manifest: Manifest, builds: Mapping[str, Path]) -> None:
    directory = Path(manifest.directory)
    partial = directory.with_name(f".{directory.name}.partial")
    try:
        partial.mkdir(parents=True)
        for id, folder in builds.items():
            # Copies, not links: editing a build must not reach the cache or other runs.
            shutil.copytree(folder, partial / id)
        manifest.write(partial)
        write_reports(manifest, partial)
        flush(partial)
        partial.rename(directory)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def move_latest(directory: Path) -> None:
    link_atomically(directory.with_name("latest"), directory.name)
