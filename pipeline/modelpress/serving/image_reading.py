"""Decoding images however they were saved."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from modelpress.errors import InputError, describe

MAX_PIXELS = 120_000_000

IMAGE_FORMATS = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif"),
    "PNG": (".png",),
    "WEBP": (".webp",),
    "BMP": (".bmp",),
    "GIF": (".gif",),
    "TIFF": (".tif", ".tiff"),
    "PPM": (".ppm", ".pgm", ".pbm", ".pnm"),
    "AVIF": (".avif",),
}
"""The file extensions of each format that is read, by Pillow's name for it."""

_WHITE = {"I;16": 65535, "I;16B": 65535, "I;16L": 65535, "I;16N": 65535, "I": 65535, "F": 1}
"""The modes that Pillow would clip at 255, and not scale, on the way to 8 bits."""


class UnreadableImage(InputError):
    """A file or bytes that cannot be decoded."""

    def __init__(self, name: Path | str, cause: str) -> None:
        super().__init__(f"cannot read the image {name}: {cause}. Replace or remove it.")


def read_image(source: Path | bytes | Image.Image) -> Image.Image:
    """As RGB: upright, 8 bits deep and without alpha. Any fault raises `InputError`."""
    if isinstance(source, Image.Image):
        with _naming_on_error("that was passed"):
            return _to_rgb(source)
    with open_image(source) as image:
        return _to_rgb(image)


@contextmanager
def open_image(source: Path | bytes) -> Iterator[Image.Image]:
    """The image as it was saved, not yet decoded. A fault within the block raises `InputError`."""
    with _naming_on_error(source if isinstance(source, Path) else f"of {len(source):,} bytes"):
        if isinstance(source, Path) and not source.is_file():
            raise InputError("it is missing, a broken link or not a regular file")
        file = source if isinstance(source, Path) else io.BytesIO(source)
        # Pillow warns of odd metadata, and of sizes between its own limit and ours.
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(file, formats=list(IMAGE_FORMATS)) as image,
        ):
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image


def _to_rgb(image: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if white := _WHITE.get(image.mode):
        levels = np.asarray(image, np.float32) / white
        if not (levels.min() >= 0 and levels.max() <= 1):
            raise ValueError(f"its pixels are not all between 0 and {white}")
        image = Image.fromarray(np.rint(levels * 255).astype(np.uint8))
    image.info.pop("transparency", None)
    return image if image.mode == "RGB" else image.convert("RGB")


@contextmanager
def _naming_on_error(name: Path | str) -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError as error:
        raise UnreadableImage(
            name, f"it has more than the limit of {MAX_PIXELS:,} pixels"
        ) from error
    except Image.UnidentifiedImageError as error:
        raise UnreadableImage(name, "it is corrupt, or not an image") from error
    except UnreadableImage:
        raise
    except Exception as error:  # A decoder raises whatever the damaged bytes lead to.
        raise UnreadableImage(name, describe(error)) from error
