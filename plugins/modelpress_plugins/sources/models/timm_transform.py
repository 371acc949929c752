"""timm's evaluation transform, as `preprocess` settings."""

import math
from collections.abc import Mapping
from typing import Any, Literal

from timm.data import create_transform

from modelpress.api import Preprocess
from modelpress_plugins.sources.models.processor_check import (
    INTERPOLATIONS,
    Derived,
    ProcessedPhotos,
    Size,
)

_FITS: dict[str, Literal["stretch", "cover", "contain"]] = {
    "squash": "stretch",
    "border": "contain",
}


def preprocess_of_config(config: Mapping[str, Any], channels: int, size: Size) -> Derived:
    """The settings for images of `size`, from what `timm.data.resolve_data_config` returns."""
    height, width = (math.floor(side / config["crop_pct"]) for side in size)
    fit = _FITS.get(config["crop_mode"], "cover")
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
