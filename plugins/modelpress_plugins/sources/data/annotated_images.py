"""Images with labelled boxes, whichever format they came in."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags

from modelpress.api import AbstractModel, InputError, Samples, open_image, task_of
from modelpress_plugins.sources.data import ClassOptions, image_files
from modelpress_plugins.sources.data.categories import category_classes
from modelpress_plugins.sources.data.images import image_folder
from modelpress_plugins.sources.data.inputs import check_batch_axis
from modelpress_plugins.sources.data.labels import LabelChecker
from modelpress_plugins.sources.data.preprocessing import image_preprocessing

_TURNED = (5, 6, 7, 8)
"""The EXIF orientations that swap an image's sides."""


class Annotation(NamedTuple):
    box: Sequence[float]
    """xmin, ymin, xmax and ymax, in the pixels of the upright image."""
    category: int
    area: float
    is_crowd: bool = False


def upright_size(path: Path, where: str) -> tuple[int, int]:
    """The width and height of an image, which is checked too."""
    try:
        image_files.check(path, thoroughly=False)
        with open_image(path) as image:
            # For a PNG without it, Pillow would decode the pixels to look for one behind them.
            has_exif = image.format != "PNG" or "exif" in image.info
            is_turned = has_exif and image.getexif().get(ExifTags.Base.Orientation) in _TURNED
            return image.size[::-1] if is_turned else image.size
    except InputError as error:
        raise InputError(f"{where}: {error}") from error


def read_text(path: Path, most_bytes: int) -> str:
    try:
        if path.stat().st_size > most_bytes:
            raise InputError(f"{path} is larger than the limit of {most_bytes:,} bytes. Split it.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as that.") from error


def annotated_images(
    images: Sequence[tuple[Path, Sequence[Annotation]]],
    names: Mapping[int, str],
    origin: Path,
    options: ClassOptions,
    model: AbstractModel,
    notes: list[str],
) -> Samples:
    """`names` are the categories', by id, and `origin` is the file that lists them."""
    check_batch_axis(model)
    preprocessing, paths = image_preprocessing(model), [path for path, _ in images]
    notes = [*preprocessing.notes, *notes]
    used = {annotation.category for _, annotations in images for annotation in annotations}
    if options.labelled and (task := task_of(model).task).label != "mapping":
        notes.append(
            f"the boxes in {origin} are no labels for the task '{task.name}'. For a detector, set "
            "model.task to object-detection."
        )
    elif options.labelled and not used:
        notes.append(f"{origin} has no boxes; map needs labelled images.")
    elif options.labelled:
        classes = category_classes(names, used, model.labels, options.classes, origin, notes)
        checker, labels = LabelChecker(model), []
        for path, annotations in images:
            target = {
                "boxes": [annotation.box for annotation in annotations],
                "labels": [classes[annotation.category] for annotation in annotations],
                "area": [annotation.area for annotation in annotations],
                "iscrowd": [int(annotation.is_crowd) for annotation in annotations],
            }
            labels.append(checker.of_sample(target, f"{origin}: the image {path.name}"))
        return image_folder(paths, preprocessing, np.concatenate(labels), notes)
    return image_folder(paths, preprocessing, None, notes)
