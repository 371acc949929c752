"""Checking labels against the kind that the model's task declares."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from modelpress.api import AbstractModel, Array, InputError, task_of
from modelpress_plugins.sources.data.classes import class_count
from modelpress_plugins.sources.data.inputs import LABEL_KEYS, as_array
from modelpress_plugins.sources.data.mask_labels import MASK_KEYS, MaskChecker

_WANTED = {
    "class": ("biuf", "class indices"),
    "number": ("biuf", "numbers"),
    "mask": ("biuf", "masks of class indices"),
    "text": ("U", "strings"),
    "mapping": ("", "a mapping for each sample, from a `python` data source"),
}
"""By `Task.label`: the NumPy kinds that such labels may have, and their name."""

UNUSED_CLASSES = "the samples' labels are classes, which the model's task has no use for."


class LabelChecker:
    def __init__(self, model: AbstractModel) -> None:
        self._model, self._task = model, task_of(model)
        self.kind = self._task.task.label
        self.keys = (*LABEL_KEYS, *MASK_KEYS) if self.kind == "mask" else LABEL_KEYS
        """The names that a sample's label may have."""

    def of_sample(self, label: Any, where: str) -> Array:
        """One sample's label, as a batch of one."""
        if self.kind == "mapping" and isinstance(label, Mapping):
            arrays = {str(key): as_array(item, where) for key, item in label.items()}
            return np.array([self._task.checked_mapping(arrays, self._outputs, where)])
        return self.of_batch(as_array(label, where)[None], where)

    def is_class_for_another_task(self, label: Any) -> bool:
        """A classifier's data set still serves to calibrate a model that takes its tensors."""
        if self.kind != "mapping" or not self._task.takes_tensors or isinstance(label, Mapping):
            return False
        return isinstance(label, int) or (getattr(label, "ndim", 2) < 2)

    def of_text(self, cell: str, where: str) -> Array:
        """A table's cell, as a batch of one."""
        try:
            return self.of_sample(float(cell) if self.kind == "number" else cell, where)
        except ValueError as error:
            raise InputError(f"{where}: the label '{cell}' is not a number. Fix it.") from error

    def of_batch(self, labels: Array, where: str) -> Array:
        kinds, wanted = _WANTED[self.kind]
        if labels.dtype.kind not in kinds:
            raise InputError(f"{where} has labels of the type {labels.dtype}. Give {wanted}.")
        if self.kind == "mask":
            return self._masks(labels, where)
        if self.kind == "number":
            if not np.isfinite(labels).all():
                raise InputError(f"{where} has a label that is NaN or infinite. Fix or remove it.")
            return labels.astype(np.result_type(labels, np.float32))
        return self._class_indices(labels, where) if self.kind == "class" else labels

    def _class_indices(self, labels: Array, where: str) -> Array:
        """As int64 and within range. Other targets are left to the user's metric."""
        count = self._classes
        if count is None or labels.size != len(labels) or (labels != np.round(labels * 1.0)).any():
            return labels
        if (outside := labels[(labels < 0) | (labels >= count)]).size:
            raise InputError(
                f"{where} has the label {outside[0]}, but the model's classes are 0 to "
                f"{count - 1}. Correct the labels."
            )
        return labels.reshape(-1).astype(np.int64)

    @cached_property
    def _masks(self) -> MaskChecker:
        return MaskChecker(self._model)

    @cached_property
    def _outputs(self) -> list[Array]:
        return self._model.run(self._model.random_inputs())

    @cached_property
    def _classes(self) -> int | None:
        return class_count(self._model)
