"""Comparing `preprocess` settings with the library's own processor, on a photo."""

import math
from collections.abc import Callable, Iterable
from importlib import metadata
from typing import Any, Final, NamedTuple

import numpy as np
from PIL import Image

from modelpress.api import Array, ImageTransform, Model, ModelOptions, Preprocess, TensorSpec

Size = tuple[int, int]

INTERPOLATIONS: Final = ("nearest", "lanczos", "bilinear", "bicubic")  # By Pillow's number.

_SAME = 0.6
"""In grey levels of 255, on average. Pillow and torchvision differ by up to 0.3 in rounding, and
bilinear and bicubic resizing by 1.1 or more."""

_PARTS = ((600, 400), (297, 400), (541, 400))
"""Widths and heights: wide and tall, with margins that round in different ways."""
_FRAMING = {"resize", "fit", "crop"}


class Derived(NamedTuple):
    preprocess: Preprocess | None = None
    difference: str | None = None
    """How the settings differ from the processor, if they do."""

    def notes(self, options: ModelOptions) -> list[str]:
        """A warning of the difference, unless the recipe itself says how to frame an image."""
        given = options.preprocess
        chosen = given.model_fields_set & _FRAMING if isinstance(given, Preprocess) else given
        if self.difference is None or chosen:
            return []
        return [
            f"the model's preprocessing differs from its own image processor's: {self.difference}. "
            "Its accuracy may differ from the published one. Give model.preprocess as "
            "file.py:function, or set model.preprocess.resize or crop to choose the settings."
        ]


class ProcessedPhotos:
    """Parts of a photo, and what the processor makes of them."""

    def __init__(
        self, process: Callable[[Image.Image], Array], channels: int, size: Size | tuple[str, str]
    ) -> None:
        path = metadata.distribution("scikit-image").locate_file("skimage/data/coffee.png")
        with Image.open(str(path)) as file:
            photo = file.convert("L" if channels == 1 else "RGB")
        self._photos = [photo.crop((0, 0, *part)) for part in _PARTS]
        self._wanted = [process(part) for part in self._photos]
        dims = {side: 2 for side in size if isinstance(side, str)}
        self._model = Model(None, [TensorSpec(shape=(1, channels, *size))], dims)
        self.size_varies = not dims and any(wanted.shape[1:] != size for wanted in self._wanted)

    def closest(self, settings: Preprocess, key: str, values: Iterable[Any]) -> Preprocess:
        """The settings, with the one of `values` for `key` that comes closest to the processor."""
        choices = (settings.model_copy(update={key: value}) for value in values)
        return min(choices, key=lambda choice: self._error(choice, 0))

    def difference(self, settings: Preprocess) -> str | None:
        if self.size_varies:
            return (
                "that gives each image a size of its own, while here the centre is cropped to one "
                "size and the edges are lost"
            )
        error = max(self._error(settings, part) for part in range(len(_PARTS)))
        if error <= _SAME:
            return None
        if math.isinf(error):
            return "the closest settings give a photo another size"
        return f"on a photo, the closest settings are {error:.1f} grey levels of 255 off on average"

    def _error(self, settings: Preprocess, part: int) -> float:
        """The mean difference in grey levels."""
        pixels = ImageTransform(self._model, settings)(self._photos[part])
        if pixels.shape != self._wanted[part].shape:
            return math.inf
        errors = np.abs(pixels - self._wanted[part]).mean(axis=(1, 2))
        return float(255 * np.mean(errors * settings.std))
