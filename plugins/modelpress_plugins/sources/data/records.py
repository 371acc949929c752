"""Splitting one item of a user's data set into inputs and a label."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from modelpress.api import AbstractModel, Array, InputError, Photo, read_image, task_of
from modelpress_plugins.sources.data.inputs import conform, prepared, prepares_itself
from modelpress_plugins.sources.data.labels import UNUSED_CLASSES, LabelChecker
from modelpress_plugins.sources.data.preprocessing import ImagePreprocessing, image_preprocessing


class Record(NamedTuple):
    inputs: list[Array]
    """Without a batch axis. A text stays one string until its batch is tokenized."""
    label: Array | None
    """With a batch axis of one, so that it is an array whatever it holds."""
    raw: Photo | str | None = None


class Recorder:
    def __init__(self, model: AbstractModel) -> None:
        self._model, self._task, self._labels = model, task_of(model), LabelChecker(model)
        self._names = [spec.name for spec in model.inputs]
        self._prepares = prepares_itself(self._task) and not self._task.takes_tensors
        self.notes: tuple[str, ...] = ()

    def records(self, item: Any, where: str) -> list[Record]:
        """The sample that `item` is, or the samples in it if it is a batch."""
        inputs, label = self._split(item)
        size = None if self._prepares else self._batch_size(inputs)
        if size is None:
            return [self._record(inputs, label, where)]
        return [self._record(_row(inputs, i), _row(label, i), where) for i in range(size)]

    def check_label(self, item: Any, where: str) -> None:
        """Without preparing the sample's inputs."""
        if isinstance(label := self._split(item)[1], Mapping):
            self._labels.of_sample(label, where)

    def _split(self, item: Any) -> tuple[Any, Any]:
        if isinstance(item, Mapping):
            key = next((k for k in self._labels.keys if k in item and k not in self._names), None)
            inputs = {name: value for name, value in item.items() if name != key}
            raw = [value for value in inputs.values() if isinstance(value, Image.Image | str)]
            takes_raw = len(raw) == 1 and not set(self._names) <= set(inputs)
            return raw[0] if takes_raw else inputs, item[key] if key else None
        if not isinstance(item, tuple | list) or all(isinstance(x, int | float) for x in item):
            return item, None
        if len(self._names) == 1 and all(isinstance(row, list) for row in item):
            return item, None
        whole = isinstance(item[0], Mapping | tuple | list | Image.Image | str)
        whole = whole or self._prepares
        if len(item) == 2 and whole and not isinstance(item[1], list):
            return item[0], item[1]
        if len(item) == len(self._names) + 1:
            return tuple(item[:-1]), item[-1]
        return tuple(item), None

    def _batch_size(self, inputs: Any) -> int | None:
        if isinstance(inputs, Mapping):
            inputs = inputs.get(self._names[0], next(iter(inputs.values()), None))
        if isinstance(inputs, tuple) or (isinstance(inputs, list) and len(self._names) > 1):
            inputs = inputs[0] if inputs else None
        shape: Sequence[int] = getattr(inputs, "shape", ())
        return shape[0] if len(shape) == len(self._model.inputs[0].shape) else None

    def _record(self, inputs: Any, label: Any, where: str) -> Record:
        raw: Photo | str | None = None
        if isinstance(inputs, Image.Image):
            image = read_image(inputs)
            arrays = [array[0] for array in self._images.prepare([(image, where)])]
            raw = Photo.of(image, where)
        elif isinstance(inputs, str):
            arrays, raw = [np.array(inputs)], inputs
        elif self._prepares:
            arrays = [array[0] for array in prepared(self._task, [inputs], where)]
        else:
            arrays = conform(inputs, self._model, where)
        if self._labels.is_class_for_another_task(label):
            label, self.notes = None, tuple(dict.fromkeys([*self.notes, UNUSED_CLASSES]))
        label = None if label is None else self._labels.of_sample(label, where)
        if self._labels.kind == "mask" and label is not None and isinstance(raw, Photo):
            _check_mask_size(label[0], raw, where)
        return Record(arrays, label, raw)

    @cached_property
    def _images(self) -> ImagePreprocessing:
        preprocessing = image_preprocessing(self._model)
        self.notes = preprocessing.notes
        return preprocessing


def _check_mask_size(mask: Array, photo: Photo, where: str) -> None:
    if mask.shape[::-1] != photo.size:
        raise InputError(
            f"{where} has a mask of {mask.shape[1]}x{mask.shape[0]} pixels, and an image of "
            f"{photo.size[0]}x{photo.size[1]} when upright. Give them one size."
        )


def _row(batch: Any, index: int) -> Any:
    if isinstance(batch, Mapping):
        return {key: _row(value, index) for key, value in batch.items()}
    if isinstance(batch, tuple | list) and batch and _has_rows(batch[0]):
        return tuple(_row(value, index) for value in batch)
    return batch[index] if isinstance(batch, tuple | list) or _has_rows(batch) else batch


def _has_rows(value: Any) -> bool:
    return hasattr(value, "ndim") and value.ndim > 0
