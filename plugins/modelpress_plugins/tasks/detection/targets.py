"""Checking an image's labelled boxes."""

from collections.abc import Mapping

import numpy as np

from modelpress.api import Array, InputError

_EXTRAS = ("iscrowd", "area")


def checked_target(label: Mapping[str, Array], classes: int | None, where: str) -> dict[str, Array]:
    """`boxes` as corners in pixels and `labels` as class indices, with COCO's extras if given."""
    if "boxes" not in label or "labels" not in label:
        raise InputError(
            f"{where} has a target with the keys {', '.join(label) or '(none)'}. Give `boxes`, as "
            "xmin, ymin, xmax and ymax in pixels, and `labels`, as the model's class indices."
        )
    target = {key: np.asarray(label[key]) for key in ("boxes", "labels", *_EXTRAS) if key in label}
    for key, array in target.items():
        if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
            raise InputError(f"{where} has `{key}` that are not all finite numbers. Correct them.")
    boxes = target.pop("boxes").astype(np.float64)
    boxes = boxes if boxes.size else boxes.reshape(0, 4)
    if boxes.shape[1:] != (4,) or any(x.shape != (len(boxes),) for x in target.values()):
        shapes = ", ".join(f"`{key}` {list(array.shape)}" for key, array in target.items())
        raise InputError(
            f"{where} has `boxes` of the shape {list(boxes.shape)}, and {shapes}. Give [count, 4] "
            "and [count]."
        )
    if len(backwards := boxes[(boxes[:, 2:] < boxes[:, :2]).any(1)]):
        raise InputError(
            f"{where} has the box {backwards[0].tolist()}, which ends before it starts. Give "
            "xmin, ymin, xmax and ymax."
        )
    labels = target["labels"]
    if len(strays := labels[(labels < 0) | (labels % 1 != 0) | (labels >= (classes or np.inf))]):
        known = f"0 to {classes - 1}" if classes else "whole numbers from 0"
        raise InputError(
            f"{where} has the class {strays[0]}, and the model's classes are {known}. Correct it, "
            "or name the model's classes in model.labels."
        )
    return {"boxes": boxes, **target, "labels": labels.astype(np.int64)}
