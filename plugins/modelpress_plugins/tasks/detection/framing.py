"""Fitting the whole of a photo into a detector's input, and mapping boxes back."""

from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image

from modelpress.api import Array, ImageTransform, InputError, Model, Preprocess, TensorSpec

LETTERBOX_GREY = 114
"""What YOLO models are trained with."""


def whole_frame(
    given: Preprocess, layout: str, inputs: Sequence[TensorSpec], dims: Mapping[str, int]
) -> Preprocess:
    """The settings, with what they leave open chosen so that nothing is cropped."""
    if given.crop is not None or not takes_photos(inputs):
        return given
    plain = ImageTransform(Model(None, inputs[:1], dims), Preprocess())
    batch, *shape = inputs[0].shape
    is_free = all(
        isinstance(side, str) for side in (shape[1:] if plain.channels_first else shape[:2])
    )
    has_mask = len(inputs) == 2
    fit = given.fit
    if "fit" not in given.model_fields_set and not isinstance(given.resize, tuple):
        keeps = has_mask or (is_free and batch == 1)
        fit = "contain" if layout == "yolo" else "keep" if keeps else "stretch"
    elif "fit" not in given.model_fields_set and layout == "yolo":
        fit = "contain"
    resize = given.resize if fit == "keep" or isinstance(given.resize, tuple) else plain.size
    is_letterbox = layout == "yolo" and fit in ("contain", "keep") and not any(given.mean)
    padding = LETTERBOX_GREY if is_letterbox and given.padding is None else given.padding
    return given.model_copy(update={"fit": fit, "resize": resize, "padding": padding})


class Framing:
    def __init__(
        self, settings: Preprocess, inputs: Sequence[TensorSpec], dims: Mapping[str, int]
    ) -> None:
        self._mask = inputs[1] if takes_photos(inputs) and len(inputs) == 2 else None
        images = inputs[:1] if self._mask else inputs
        self._transform = ImageTransform(Model(None, images, dims), settings)
        if self._transform.size_varies and self._mask is None and inputs[0].shape[0] != 1:
            raise InputError(
                "model.preprocess gives each image a size of its own, and the model has no mask "
                "to tell it what pads a batch. Fix the batch at 1 in model.inputs, or set "
                "model.preprocess.fit to stretch or contain."
            )

    @property
    def crops(self) -> bool:
        return self._transform.crops

    def prepare(self, images: Sequence[Image.Image]) -> list[Array]:
        """Samples of different sizes are padded with zeros, below and to the right."""
        transform = self._transform
        samples = [transform(image) for image in images]
        batch = np.zeros((len(samples), *np.max([x.shape for x in samples], 0)), transform.dtype)
        for row, sample in zip(batch, samples, strict=True):
            row[tuple(map(slice, sample.shape))] = sample
        if self._mask is None:
            return [batch]
        axis = 1 if transform.channels_first else 3
        mask = np.zeros(np.delete(batch.shape, axis), self._mask.dtype)
        for row, image in zip(mask, images, strict=True):
            left, top, width, height = transform.placement(*image.size)
            row[max(top, 0) : top + height, max(left, 0) : left + width] = 1
        return [np.where(np.expand_dims(mask, axis), batch, 0), mask]

    def in_photo(self, boxes: Array, size: tuple[int, int], is_normalized: bool) -> Array:
        """Boxes in the pixels of a photo of this width and height, cut where they reach padding."""
        left, top, *placed = self._transform.placement(*size)
        # A model with a mask measures boxes against the part that is not masked.
        is_own = self._transform.size_varies or (self._mask is not None and left >= 0 and top >= 0)
        frame = placed if is_own else list(self._transform.size[::-1])
        if is_normalized and frame == placed:
            return boxes * np.tile(size, 2)
        boxes = boxes * np.tile(frame, 2) if is_normalized else boxes
        boxes = (boxes - np.tile([left, top], 2)) * np.tile(np.divide(size, placed), 2)
        return boxes.clip(0, np.tile(size, 2))


def input_frame(inputs: Sequence[Array], row: int) -> tuple[int, int]:
    """The width and height of a sample that came as tensors, less what its mask calls padding."""
    shape = inputs[0].shape
    if len(shape) != 4:
        return 1, 1
    if len(inputs) == 2 and inputs[1].ndim == 3:
        return int(inputs[1][row].any(0).sum()), int(inputs[1][row].any(1).sum())
    return (shape[2], shape[1]) if shape[3] in (1, 3) and shape[1] > 3 else (shape[3], shape[2])


def takes_photos(inputs: Sequence[TensorSpec]) -> bool:
    """An image, and perhaps a mask that is 1 at its pixels, as transformers' `pixel_mask` is."""
    if not inputs or len(shape := inputs[0].shape) != 4 or not {1, 3} & {shape[1], shape[3]}:
        return False
    has_mask = len(inputs) == 2 and inputs[1].name == "pixel_mask" and len(inputs[1].shape) == 3
    return inputs[0].dtype.startswith(("float", "uint8")) and (len(inputs) == 1 or has_mask)
