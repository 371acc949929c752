"""How a model's images are prepared: by its task, or by a function of the user's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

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

Named = Sequence[tuple[Image.Image, str]]
"""RGB images, each with its name for errors."""


@dataclass(frozen=True)
class ImagePreprocessing:
    prepare: Callable[[Named], list[Array]]
    digest: str
    notes: tuple[str, ...] = ()

    def batch(self, images: Named) -> Batch:
        return Batch(self.prepare(images)).with_raw([Photo.of(*named) for named in images])


def image_preprocessing(model: AbstractModel) -> ImagePreprocessing:
    inputs = repr([(spec.shape[1:], spec.dtype) for spec in model.inputs])
    if isinstance(model.preprocess, Code):
        function = user_preprocessing(model.preprocess, model)
        return ImagePreprocessing(
            lambda images: stack([function(*named) for named in images], "model.preprocess"),
            model.preprocess.digest() + inputs,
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
