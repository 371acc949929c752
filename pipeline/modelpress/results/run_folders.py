"""Run folders, which appear whole or not at all, and the `latest` link."""

import secrets
import shutil
from collections.abc import Callable, Mapping
from datetime import datetime
from pathlib import Path

from modelpress.files.atomic_writes import flush, replacing
from modelpress.results.manifest import FILE, Manifest
from modelpress.serving.build_info import BuildInfo


def new_run_id(started: datetime) -> str:
    return f"{started:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def run_folders(artifacts: Path) -> list[Path]:
    """The folder of every finished run under `artifacts`, by recipe name and then by run id."""
    folders = (path.parent for path in artifacts.glob(f"*/*/{FILE}"))
    return sorted(
        folder
        for folder in folders
        # `latest` is a link, and dotted folders are not runs.
        if not folder.is_symlink() and "." not in (folder.name[0], folder.parent.name[0])
    )


def write_run_folder(
    manifest: Manifest, builds: Mapping[str, Path], write_reports: Callable[[Manifest, Path], None]
) -> None:
    with replacing(Path(manifest.directory)) as partial:
        partial.mkdir(parents=True)
        for id, folder in builds.items():
            # Copies, not links: editing a build must not reach the cache or other runs.
            shutil.copytree(folder, partial / id)
            info = BuildInfo.read(folder)
            info.verdict = manifest.builds[id].verdict
            info.write(partial / id)
        manifest.write(partial)
        write_reports(manifest, partial)
        flush(partial)


def move_latest(directory: Path) -> None:
    with replacing(directory.with_name("latest")) as link:
        link.symlink_to(directory.name, target_is_directory=True)
