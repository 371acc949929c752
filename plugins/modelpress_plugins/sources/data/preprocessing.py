"""How a model's images are prepared: by its task, or by a function of the user's."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from PIL import Image

from modelpress.api import (
    AbstractModel,
    Array,
    Batch,
    Code,
    ImageTransform,
    Photo,
    Preprocess,
    task_of,
)
from modelpress_plugins.sources.data.inputs import (
    prepared,
    prepares_itself,
    stack,
    user_preprocessing,
)

_UNKNOWN = (
    "the model's preprocessing is not known, so images are only resized, cropped and scaled to "
    "0..1. If it was trained with a mean and std, give them in model.preprocess."
)

KEPT_BYTES = 200_000_000

Named = Sequence[tuple[Image.Image, str]]
"""RGB images, each with its name for errors."""


@dataclass(frozen=True)
class ImagePreprocessing:
    prepare: Callable[[Named], list[Array]]
    digest: str
    notes: tuple[str, ...] = ()
    is_repeatable: bool = True
    """False for a function of the user's, which may augment at random."""

    def reader(self, read: Callable[[Any], tuple[Image.Image, str]]) -> Callable[[Any], Batch]:
        """From samples to their batch. The first stay in memory, as stages come back to them."""
        kept: dict[tuple[Any, ...], Batch] = {}
        room = KEPT_BYTES * self.is_repeatable

        def batch_of(samples: Sequence[Any]) -> Batch:
            nonlocal room
            if (batch := kept.get(key := tuple(samples))) is None:
                batch = self.batch(list(map(read, samples)))
                if room > 0:
                    kept[key] = batch
                    room -= sum(array.nbytes for array in batch.inputs)
                    room -= sum(4 * math.prod(photo.preview.size) for photo in batch.raw or ())
            return batch._replace(inputs=[array.copy() for array in batch.inputs])

        return batch_of

    def batch(self, images: Named) -> Batch:
        return Batch(self.prepare(images)).with_raw([Photo.of(*named) for named in images])


def image_preprocessing(model: AbstractModel) -> ImagePreprocessing:
    inputs = repr([(spec.shape[1:], spec.dtype) for spec in model.inputs])
    if isinstance(model.preprocess, Code):
        function = user_preprocessing(model.preprocess, model)
        return ImagePreprocessing(
            lambda images: stack([function(*named) for named in images], "model.preprocess"),
            model.preprocess.digest() + inputs,
            is_repeatable=False,
        )
    task = task_of(model)

    def apply(images: Named) -> list[Array]:
        return prepared(task, [image for image, _ in images], ", ".join(name for _, name in images))

    if prepares_itself(task):
        digest = f"{task.task.name}{task.options!r}{model.preprocess!r}{inputs}"
        return ImagePreprocessing(apply, digest)
    transform = ImageTransform(model, model.preprocess or Preprocess())
    digest = f"{transform.settings!r}{transform.size}{inputs}"
    notes = [_UNKNOWN] if model.preprocess is None and transform.dtype != "uint8" else []
    if transform.adds_border:
        notes.append(
            f"model.preprocess.resize is smaller than the crop of {list(transform.size)}, so "
            "images get a border. Raise it."
        )
    return ImagePreprocessing(apply, digest, tuple(notes))
