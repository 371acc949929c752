"""Opening a build folder with the installed runtime of its target."""

import os
from pathlib import Path
from typing import Any

from modelpress.builds.build_task import BuildTask
from modelpress.errors import InputError
from modelpress.host.declarations import Runtime
from modelpress.host.registry import implementation, registry
from modelpress.serving.build_info import BuildInfo
from modelpress.serving.loaded_build import LoadedBuild


def load(
    build_folder: str | os.PathLike[str], threads: int | None = None, *, verify: bool = True
) -> LoadedBuild:
    """Open a build of any target, importing only that target's runtime.

    With `verify`, each file must have the checksum that `build.json` records for it.
    """
    if threads is not None and threads < 1:
        raise InputError(f"threads must be at least 1, not {threads}.")
    folder = Path(build_folder)

    def start(info: BuildInfo) -> Any:
        return implementation(registry().find(Runtime, info.target).load)(folder, info, threads)

    return LoadedBuild(folder, verify, start, BuildTask(folder))
