"""Finding image files, and checking that they can be read."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from modelpress.api import IMAGE_FORMATS, InputError, open_image, read_image

READABLE = tuple(extension for group in IMAGE_FORMATS.values() for extension in group)
UNREADABLE = (".heic", ".heif", ".jxl", ".jp2", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".dcm")
"""Pictures in formats that are not decoded, which a user would not expect to be passed over."""

_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "__pycache__"}
_LAST_BYTES = {"JPEG": b"\xff\xd9", "MPO": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}


def visible_files(folder: Path, prefix: str = "", above: tuple[Path, ...] = ()) -> Iterator[str]:
    """The files at any depth, as relative paths in sorted order. Links are followed."""
    if (real := folder.resolve()) in above:
        return
    try:
        with os.scandir(folder) as scan:
            entries = sorted((entry.name, entry.is_dir()) for entry in scan)
    except OSError as error:
        raise InputError(
            f"cannot list {folder}: {error.strerror}. data.path must be a folder."
        ) from error
    for name, is_folder in entries:
        if name.startswith(".") or name in _SYSTEM_FOLDERS:
            continue
        if is_folder:
            yield from visible_files(folder / name, f"{prefix}{name}/", (*above, real))
        else:
            yield prefix + name


def check(path: Path, thoroughly: bool) -> None:
    """Raise `InputError` for a bad header or a missing end or, if thorough, for any fault."""
    with open_image(path) as image:
        ending = _LAST_BYTES.get(image.format or "", b"")
        with path.open("rb") as file:
            file.seek(-len(ending), os.SEEK_END)
            complete = file.read() == ending
        if thoroughly and image.mode != "RGB":
            read_image(path)  # Its levels may not fit eight bits.
        elif thoroughly or not complete:
            image.draft(None, (1, 1))  # A JPEG is read to its end, at an eighth of its size.
            image.load()


def counted(names: Sequence[str], noun: str) -> str:
    """As in "2 corrupt images (a.png, b.png)", and empty if there are none."""
    shown = ", ".join([*names[:10], "..."] if len(names) > 10 else names)
    return f"{len(names)} {noun}{'s' * (len(names) > 1)} ({shown})" if names else ""
