"""A transformers image processor's work, as `preprocess` settings.

Each processor reads its settings in its own way: `size` may be the crop or the resize, and some
normalize twice. So the settings are found by running it on test images.
"""

import math
from typing import Any

import numpy as np
from PIL import Image
from torchvision.transforms import functional

from modelpress.api import Array, Preprocess

Size = tuple[int, int]

_INTERPOLATIONS = ("nearest", "lanczos", "bilinear", "bicubic")  # By Pillow's number.
_CLOSE = 0.02
"""Of the range of pixel values. A crop that is one pixel off passes; swapped channels do not."""


def size_of(processor: Any, channels: int) -> Size:
    """The height and width that a square image is given."""
    height, width = _process(processor, _plain(0, channels)).shape[1:]
    return height, width


def preprocess_of(processor: Any, channels: int, size: Size) -> Preprocess | None:
    """The settings for images of `size`, or None if no settings do what the processor does."""
    black, white = (_process(processor, _plain(level, channels)) for level in (0, 255))
    usual = height, width = black.shape[1], black.shape[2]
    black, white = black[:, height // 2, width // 2], white[:, height // 2, width // 2]
    if not (white > black).all():
        return None
    std, mean = 1 / (white - black), -black / (white - black)
    resample = int(getattr(processor, "resample", None) or 0)
    interpolation = _INTERPOLATIONS[resample] if resample < 4 else "bilinear"
    probe = _ramps(channels)
    wanted = _process(processor, probe) * std[:, None, None] + mean[:, None, None]
    resize: int | Size | None = None
    if wanted.shape[1:] == usual:  # Otherwise sizes vary, as for detectors: cover a fixed one.
        errors = {}
        for candidate in _resizes(processor, usual):
            resized = functional.resize(probe, candidate, functional.InterpolationMode.BILINEAR)
            pixels = functional.to_tensor(functional.center_crop(resized, usual)).numpy()
            # The mean is taken off, as torchvision may start the crop a pixel later.
            errors[candidate] = (pixels - wanted).std(axis=(1, 2)).max()
        best = min(errors, key=errors.__getitem__)
        if errors[best] > _CLOSE:
            return None
        resize = _scaled(best, usual, size)
    return Preprocess(
        resize=resize,
        crop=size[0] if size[0] == size[1] else size,
        crop_offset="down",
        interpolation=interpolation,  # type: ignore[arg-type]
        mean=_rounded(mean, getattr(processor, "image_mean", None)),
        std=_rounded(std, getattr(processor, "image_std", None)),
    )


def _resizes(processor: Any, usual: Size) -> list[int | Size]:
    size = getattr(processor, "size", None) or {}
    sides = [size.get("shortest_edge"), size.get("height"), min(usual)]
    margins = [1, getattr(processor, "crop_pct", None), 224 / 256]
    shorter = [int(side / margin) for margin in margins for side in sides if side and margin]
    stretched = [(size["height"], size["width"])] if size.get("height") else []
    return [*stretched, usual, *shorter, *((side, side) for side in shorter)]


def _scaled(resize: int | Size, usual: Size, size: Size) -> int | Size | None:
    """The resize that keeps the same margin around another crop."""
    if isinstance(resize, tuple):
        return resize[0] * size[0] // usual[0], resize[1] * size[1] // usual[1]
    if size == usual or size[0] == size[1]:
        return resize * min(size) // min(usual)
    return None


def _rounded(measured: Array, stated: Any) -> tuple[float, ...]:
    """The processor's own figures, if it uses them as they are."""
    if np.shape(stated) == measured.shape and np.allclose(stated, measured, atol=1e-5):
        return tuple(stated)
    return tuple(float(f"{value + 0:.7g}") for value in measured)


def _process(processor: Any, image: Image.Image) -> Array:
    return processor(images=image, return_tensors="pt")["pixel_values"][0].double().numpy()


def _plain(level: int, channels: int) -> Image.Image:
    return Image.new("L", (256, 256), level).convert("L" if channels == 1 else "RGB")


def _ramps(channels: int) -> Image.Image:
    """Red rises to the right and green downwards, so any other crop has other slopes."""
    down, across = np.meshgrid(np.linspace(0, 1, 600), np.linspace(0, 1, 840), indexing="ij")
    blue = np.cos(math.pi * across) ** 2 / 4
    pixels = np.rint(255 * np.stack([across, down, blue], axis=-1)).astype(np.uint8)
    return Image.fromarray(pixels).convert("L" if channels == 1 else "RGB")
