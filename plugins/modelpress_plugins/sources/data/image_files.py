"""Finding image files, and decoding them however they were saved."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from modelpress.api import InputError, describe

MAX_PIXELS = 120_000_000

_EXTENSIONS = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif"),
    "PNG": (".png",),
    "WEBP": (".webp",),
    "BMP": (".bmp",),
    "GIF": (".gif",),
    "TIFF": (".tif", ".tiff"),
    "PPM": (".ppm", ".pgm", ".pbm", ".pnm"),
    "AVIF": (".avif",),
}
READABLE = tuple(extension for group in _EXTENSIONS.values() for extension in group)
UNREADABLE = (".heic", ".heif", ".jxl", ".jp2", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".dcm")
"""Pictures in formats that are not decoded, which a user would not expect to be passed over."""

_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "__pycache__"}
_LAST_BYTES = {"JPEG": b"\xff\xd9", "MPO": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}
_WHITE = {"I;16": 65535, "I;16B": 65535, "I;16L": 65535, "I;16N": 65535, "I": 65535, "F": 1}
"""The modes that Pillow would clip at 255, and not scale, on the way to 8 bits."""


class UnreadableImage(InputError):
    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(
            f"cannot read the image {path}: {cause}. Replace or remove it, or set "
            "data.skip_corrupt to true."
        )


def visible_files(folder: Path, prefix: str = "", above: tuple[Path, ...] = ()) -> Iterator[str]:
    """The files at any depth, as relative paths in sorted order. Links are followed."""
    if (real := folder.resolve()) in above:
        return
    try:
        with os.scandir(folder) as scan:
            entries = sorted((entry.name, entry.is_dir()) for entry in scan)
    except OSError as error:
        raise InputError(
            f"cannot list {folder}: {error.strerror}. data.path must be a folder of images."
        ) from error
    for name, is_folder in entries:
        if name.startswith(".") or name in _SYSTEM_FOLDERS:
            continue
        if is_folder:
            yield from visible_files(folder / name, f"{prefix}{name}/", (*above, real))
        else:
            yield prefix + name


def check(path: Path, thoroughly: bool) -> None:
    """Raise `UnreadableImage` for a bad header or a missing end or, if thorough, for any fault."""
    with _opened(path) as image:
        ending = _LAST_BYTES.get(image.format or "", b"")
        with path.open("rb") as file:
            file.seek(-len(ending), os.SEEK_END)
            complete = file.read() == ending
        if thoroughly or not complete:
            image.draft(None, (1, 1))  # A JPEG is read to its end, at an eighth of its size.
            to_rgb(image)


def read(path: Path) -> Image.Image:
    with _opened(path) as image:
        return to_rgb(image)


def to_rgb(image: Image.Image) -> Image.Image:
    """Upright, 8 bits deep and without alpha."""
    image = ImageOps.exif_transpose(image)
    if white := _WHITE.get(image.mode):
        levels = np.asarray(image, np.float32) / white
        if not (levels.min() >= 0 and levels.max() <= 1):
            raise ValueError(f"its pixels are not all between 0 and {white}")
        image = Image.fromarray(np.rint(levels * 255).astype(np.uint8))
    image.info.pop("transparency", None)
    return image if image.mode == "RGB" else image.convert("RGB")


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    too_large = f"it has more than the limit of {MAX_PIXELS:,} pixels"
    try:
        if not path.is_file():
            raise InputError("it is a broken link or not a regular file")
        # Pillow warns of odd metadata, and of sizes between its own limit and ours.
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(path, formats=list(_EXTENSIONS)) as image,
        ):
            if image.width * image.height > MAX_PIXELS:
                raise InputError(too_large)
            yield image
    except Image.DecompressionBombError as error:
        raise UnreadableImage(path, too_large) from error
    except Image.UnidentifiedImageError as error:
        raise UnreadableImage(path, "it is corrupt, or not an image") from error
    except Exception as error:  # A decoder raises whatever the damaged bytes lead to.
        raise UnreadableImage(path, describe(error)) from error
