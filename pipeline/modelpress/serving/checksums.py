"""The checksums of a build's files. Most runtimes load damaged weights without complaint."""

from collections.abc import Mapping
from pathlib import Path

from modelpress.errors import InputError
from modelpress.files.hashes import file_digest, folder_digests
from modelpress.serving.build_info import FILE

_WAY_OUT = (
    "Build it again, or copy the folder again. If the change is meant, open it with "
    "`modelpress.load(folder, verify=False)`."
)


def checksums_of(folder: Path) -> dict[str, str]:
    """Without `build.json`, which a stage may have copied here along with another build."""
    return {name: digest for name, digest in folder_digests(folder).items() if name != FILE}


def verify_checksums(folder: Path, checksums: Mapping[str, str]) -> None:
    """Other files, such as a runtime's own cache, may lie in the folder too."""
    for name, checksum in checksums.items():
        path = folder / name
        try:
            found = file_digest(path)
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}. {_WAY_OUT}") from error
        if found != checksum:
            raise InputError(f"{path} is damaged (its checksum is not that in {FILE}). {_WAY_OUT}")
