"""A folder of images, and a folder with a mask for each."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from PIL import ExifTags

from modelpress.api import AbstractModel, Batch, InputError, Samples, open_image, task_of
from modelpress_plugins.sources.data import MasksOptions, image_files
from modelpress_plugins.sources.data.images import ImageFolder, image_folder
from modelpress_plugins.sources.data.inputs import check_batch_axis
from modelpress_plugins.sources.data.mask_files import MaskReader
from modelpress_plugins.sources.data.mask_labels import batch_of, classes_of, distinct
from modelpress_plugins.sources.data.mask_names import MaskFinder, separated
from modelpress_plugins.sources.data.preprocessing import image_preprocessing

_UPRIGHT, _QUARTER_TURNS = 1, (5, 6, 7, 8)
"""EXIF orientations."""


class MaskedImages(Samples):
    labelled = True

    def __init__(self, images: ImageFolder, masks: Sequence[Path], reader: MaskReader) -> None:
        self._images, self._masks, self._reader = images, masks, reader
        self.notes = images.notes

    def __len__(self) -> int:
        return len(self._masks)

    def batch(self, indices: Sequence[int]) -> Batch:
        labels = batch_of([self._reader(self._masks[index]) for index in indices])
        return self._images.batch(indices)._replace(labels=labels)

    def digest(self, index: int) -> str:
        facts = f"{self._images.digest(index)} {sorted(self._reader.table.items())}"
        return hashlib.sha256(facts.encode() + self._masks[index].read_bytes()).hexdigest()

    def identity(self, index: int) -> str:
        return self._images.identity(index)


def load(options: MasksOptions, model: AbstractModel) -> Samples:
    check_batch_axis(model)
    if (task := task_of(model).task).label != "mask":
        has = "no task" if task.fallback else f"the task '{task.name}'"
        raise InputError(
            f"masks are labels for segmentation, and the model has {has}. Set model.task to "
            "image-segmentation."
        )
    preprocessing = image_preprocessing(model)
    notes = list(preprocessing.notes)
    reader = MaskReader(options, classes_of(model), model.labels)
    pairs, found, turned = _pairs(options, notes), {}, []
    for image, mask in pairs.items():
        values = reader.values(mask)
        found[mask] = distinct(values)
        turned += [image] * (_checked_orientation(image, mask, values.shape) != _UPRIGHT)
    if turned:
        notes.append(
            f"{len(turned)} photo(s), such as {turned[0]}, are turned upright by an EXIF tag. "
            "Their masks are taken to be drawn on the upright photo."
        )
    reader.learn(found, notes)
    images = image_folder(list(pairs), preprocessing, None, notes)
    return MaskedImages(images, list(pairs.values()), reader)


def _pairs(options: MasksOptions, notes: list[str]) -> dict[Path, Path]:
    """By image, its mask."""
    folders = options.path, options.masks
    images, masks = (_pictures(folder, notes) for folder in folders)
    images, masks = separated(images, masks, folders, options.suffix)
    for key, folder, files in zip(("path", "masks"), folders, (images, masks), strict=True):
        if not files:
            what = "images" if key == "path" else key
            raise InputError(f"there are no {what} in {folder}. Correct data.{key} or data.suffix.")
    find = MaskFinder(masks, options.masks, options.suffix)
    owners: dict[Path, Path] = {}
    missing = []
    for image in images:
        if (mask := find(image, options.path)) is None:
            missing.append(image)
        elif owners.setdefault(mask, image) != image:
            raise InputError(
                f"{mask} could be the mask of both {owners[mask]} and {image}. Rename one, or give "
                "the two folders the same subfolders."
            )
    spare = [mask for mask in masks if mask not in owners]
    if missing and not (options.skip_missing and owners):
        unused = f" No image has the mask {spare[0].name}." if spare else ""
        skip = ", or set data.skip_missing to leave such images out" if owners else ""
        raise InputError(
            f"{len(missing)} of {len(images)} images have no mask in {options.masks}, such as "
            f"{missing[0]}.{unused} Name each mask as its image, or give what its name adds in "
            f"data.suffix{skip}."
        )
    for left, what in ((missing, "image(s) without a mask"), (spare, "mask(s) without an image")):
        if left:
            notes.append(f"left out {len(left)} {what}, such as {left[0]}.")
    return {image: mask for mask, image in owners.items()}


def _pictures(folder: Path, notes: list[str]) -> list[Path]:
    if not folder.is_dir():
        raise InputError(f"{folder} is a file. Give folders in data.path and data.masks.")
    files = [folder / name for name in image_files.visible_files(folder)]
    if unread := [path for path in files if path.suffix.lower() in image_files.UNREADABLE]:
        notes.append(
            f"left out {len(unread)} file(s) in a format that is not read, such as {unread[0]}. "
            "Convert them to PNG."
        )
    return [path for path in files if path.suffix.lower() in image_files.READABLE]


def _checked_orientation(image: Path, mask: Path, shape: Sequence[int]) -> int:
    """The image's EXIF orientation, once the image is known to be whole and of its mask's size."""
    image_files.check(image, thoroughly=False)
    with open_image(image) as file:
        orientation = file.getexif().get(ExifTags.Base.Orientation) or _UPRIGHT
        # Pillow turns a TIFF as it opens it.
        is_turned = orientation in _QUARTER_TURNS and file.format != "TIFF"
        width, height = file.size[::-1] if is_turned else file.size
    if (height, width) != tuple(shape):
        advice = "Resize the mask with `nearest`, or check that they belong together."
        if is_turned and (width, height) == tuple(shape):
            advice = "An EXIF tag turns the image. Turn the mask too, or remove the tag."
        raise InputError(
            f"the mask {mask} is {shape[1]}x{shape[0]} pixels, and its image {image} is "
            f"{width}x{height}. {advice}"
        )
    return orientation
