"""The work of a transformers image processor or of timm's transform, as `preprocess` settings.

Each processor reads its settings in its own way: `size` may be the crop or the resize, and some
normalize twice. So the settings are found by running it on test images.
"""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any, Literal

import numpy as np
from PIL import Image

from modelpress.api import Array, Preprocess
from modelpress_plugins.sources.models.processor_check import (
    INTERPOLATIONS,
    Derived,
    ProcessedPhotos,
    Size,
)

_COLOUR = (200, 120, 40)
_TIMM_FITS: dict[str, Literal["stretch", "cover", "contain"]] = {
    "squash": "stretch",
    "border": "contain",
}


def channels_of(processor: Any) -> int | None:
    """The number of channels, for a timm checkpoint: its configuration does not say."""
    return processor.data_config["input_size"][0] if _wraps_timm(processor) else None


def size_of(processor: Any, channels: int) -> Size:
    """The height and width that a square image is given."""
    if _wraps_timm(processor):
        return tuple(processor.data_config["input_size"][1:])
    return _process(processor, _plain("black", channels)).shape[1:]


def preprocess_of(processor: Any, channels: int, size: Size) -> Derived:
    """The closest settings for images of `size`; none if the processor changes the colours."""
    if _wraps_timm(processor):
        return preprocess_of_timm(processor.data_config, channels, size)
    if (normalization := _normalization(processor, channels)) is None:
        return Derived(None, "that changes the colours in a way that no settings do")
    usual = size_of(processor, channels)
    resample = int(getattr(processor, "resample", None) or 0)
    settings = Preprocess(
        crop_offset="down",
        interpolation=INTERPOLATIONS[resample] if resample < 4 else "bilinear",
        mean=normalization[0],
        std=normalization[1],
    )
    photos = ProcessedPhotos(partial(_process, processor), channels, usual)
    resize = None
    if not photos.size_varies:  # As it does for detectors, whose images then cover a fixed size.
        settings = photos.closest(settings, "resize", _resizes(processor, usual))
        if photos.difference(settings):
            # A processor may not use the filter that it names.
            other = photos.closest(settings, "interpolation", INTERPOLATIONS)
            settings = settings if photos.difference(other) else other
        resize = _scaled(settings.resize or usual, usual, size)
    crop = size[0] if size[0] == size[1] else size
    scaled = settings.model_copy(update={"resize": resize, "crop": crop})
    return Derived(scaled, photos.difference(settings))


def whole_frame_of(processor: Any, channels: int, size: Size, keeps_shapes: bool) -> Derived:
    """A detector's settings. Where its images cannot keep their shapes, they are stretched."""
    derived = preprocess_of(processor, channels, size)
    sides = getattr(processor, "size", None) or {}
    if derived.preprocess is None or not sides.get("shortest_edge"):
        return derived
    settings = derived.preprocess.model_copy(update={"crop": None, "resize": None, "fit": "keep"})
    if not keeps_shapes:
        difference = "that keeps each image's shape, while here it is stretched to one size"
        return Derived(settings.model_copy(update={"fit": "stretch"}), difference)
    limits = {"resize": sides["shortest_edge"], "longest_side": sides.get("longest_edge")}
    photos = ProcessedPhotos(partial(_process, processor), channels, ("height", "width"))
    choices = [settings.model_copy(update=limits | {"size_multiple": n}) for n in (None, 16, 32)]
    settings = next((choice for choice in choices if not photos.difference(choice)), choices[0])
    return Derived(settings, photos.difference(settings))


def preprocess_of_timm(config: Mapping[str, Any], channels: int, size: Size) -> Derived:
    """The settings for images of `size`, from what `timm.data.resolve_data_config` returns."""
    from timm.data import create_transform  # It takes seconds, which other models should not pay.

    height, width = (math.floor(side / config["crop_pct"]) for side in size)
    fit = _TIMM_FITS.get(config["crop_mode"], "cover")
    by_shorter_side = fit == "cover" and height == width
    mean, std = (
        tuple(values) if len(values) == channels else (sum(values) / len(values),)
        for values in (config["mean"], config["std"])
    )
    interpolation = config["interpolation"]
    settings = Preprocess(
        resize=height if by_shorter_side else (height, width),
        fit="stretch" if by_shorter_side else fit,
        crop=size[0] if size[0] == size[1] else size,
        interpolation=interpolation if interpolation in INTERPOLATIONS else "bilinear",
        mean=mean,
        std=std,
    )
    if channels not in (1, 3):  # No photo is an input of such a model.
        return Derived(settings)
    changes = {"input_size": (channels, *size), "mean": mean, "std": std}
    transform = create_transform(**{**config, **changes})
    photos = ProcessedPhotos(lambda photo: transform(photo).numpy(), channels, size)
    return Derived(settings, photos.difference(settings))


def _wraps_timm(processor: Any) -> bool:
    return type(processor).__name__ == "TimmWrapperImageProcessor"


def _normalization(processor: Any, channels: int) -> list[tuple[float, ...]] | None:
    """The mean and std, if the processor does no more than that to each channel."""
    images = [_plain(colour, channels) for colour in ("black", "white", _COLOUR)]
    processed = (_process(processor, image) for image in images)
    black, white, colour = (p[:, p.shape[1] // 2, p.shape[2] // 2] for p in processed)
    if len(black) != len(images[0].getbands()) or not (white > black).all():
        return None
    std, mean = 1 / (white - black), -black / (white - black)
    if not np.allclose(255 * (colour * std + mean), np.asarray(images[2])[0, 0], atol=2):
        return None
    return [
        _rounded(mean, getattr(processor, "image_mean", None)),
        _rounded(std, getattr(processor, "image_std", None)),
    ]


def _resizes(processor: Any, usual: Size) -> list[int | Size]:
    size = getattr(processor, "size", None) or {}
    sides = [size.get("shortest_edge"), size.get("height"), min(usual)]
    margins = [1, getattr(processor, "crop_pct", None), 224 / 256]
    shorter = [int(side / margin) for margin in margins for side in sides if side and margin]
    stretched = [(size["height"], size["width"])] if size.get("height") else []
    return list(dict.fromkeys([*stretched, usual, *shorter, *((side, side) for side in shorter)]))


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


def _plain(colour: str | tuple[int, int, int], channels: int) -> Image.Image:
    return Image.new("RGB", (256, 256), colour).convert("L" if channels == 1 else "RGB")
