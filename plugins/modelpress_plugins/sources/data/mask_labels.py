"""Masks as labels: checking their classes, and batching those of different sizes."""

from collections.abc import Sequence

import numpy as np

from modelpress.api import AbstractModel, Array, InputError, MaskClasses, task_of

MASK_KEYS = ("mask", "masks", "annotation", "segmentation")

LEFT_OUT = -100
"""Ignored whatever the task's ignore label is, as in PyTorch's losses."""

MOST_CLASSES = 2**16


def classes_of(model: AbstractModel) -> MaskClasses:
    return task_of(model).mask_classes(model.run(model.random_inputs()))


def distinct(array: Array) -> list[int]:
    if array.dtype in (np.uint8, np.uint16):  # Marking is many times quicker than sorting.
        present = np.zeros(2**16, bool)
        present[array] = True
        return np.flatnonzero(present).tolist()
    return np.unique(array).astype(np.int64).tolist()


def check_classes(values: Sequence[int], classes: MaskClasses, where: str, advice: str) -> None:
    end = classes.count or MOST_CLASSES
    if strays := [v for v in values if not 0 <= v < end and v not in (classes.ignored, LEFT_OUT)]:
        listed = ", ".join(map(str, strays[:5])) + ", ..." * (len(strays) > 5)
        raise InputError(
            f"{where} has the label{'s' * (len(strays) > 1)} {listed}, but the model's classes are "
            f"0 to {end - 1}. {advice} To leave a label out, set `ignore_label` in model.task."
        )


def batch_of(masks: Sequence[Array]) -> Array:
    """[sample, height, width] or, if their sizes differ, an array of objects."""
    if len({mask.shape for mask in masks}) == 1:
        return np.stack(masks)
    batch = np.empty(len(masks), object)
    batch[:] = list(masks)
    return batch


class MaskChecker:
    """For masks that come as arrays."""

    def __init__(self, model: AbstractModel) -> None:
        self._classes, self._seen = classes_of(model), set[int]()

    def __call__(self, masks: Array, where: str) -> Array:
        """As integers of the shape [sample, height, width]."""
        if masks.ndim == 4 and 1 in (masks.shape[1], masks.shape[3]):
            masks = masks.squeeze(1 if masks.shape[1] == 1 else 3)
        if masks.ndim != 3 or not masks.size:
            raise InputError(
                f"{where} has labels of the shape {list(masks.shape[1:])}. Give a mask of the "
                "shape [height, width], with a class index for each pixel."
            )
        if masks.dtype.kind == "f" and not (np.isfinite(masks) & (masks == np.rint(masks))).all():
            raise InputError(
                f"{where} has a mask with fractions, as after ToTensor or a bilinear resize. Give "
                "class indices, and resize masks with `nearest`."
            )
        for index, mask in enumerate(masks):
            self._seen.update(values := distinct(mask))
            place = where if len(masks) == 1 else f"sample {index} of {where}"
            check_classes(values, self._classes, place, "Correct the mask.")
        if self._classes.count == 2 and self._classes.is_assumed and self._seen - {0} == {255}:
            raise InputError(
                f"{where} has only the labels 0 and 255. If 255 is the foreground, make it 1. If "
                "it marks pixels to leave out, set `ignore_label: 255` in model.task."
            )
        return masks if masks.dtype.kind in "iu" else masks.astype(np.int32)
