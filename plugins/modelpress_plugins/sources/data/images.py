"""A folder of images, or of class folders."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from modelpress.api import AbstractModel, Array, InputError, Samples, read_image, task_of
from modelpress_plugins.sources.data import ImagesOptions, image_files
from modelpress_plugins.sources.data.classes import class_indices
from modelpress_plugins.sources.data.image_files import counted
from modelpress_plugins.sources.data.inputs import check_batch_axis
from modelpress_plugins.sources.data.photos import PhotoCrops
from modelpress_plugins.sources.data.preprocessing import ImagePreprocessing, image_preprocessing
from modelpress_plugins.sources.data.samples import ListedSamples

_ANNOTATIONS = {".json": "coco", ".yaml": "yolo", ".yml": "yolo"}


@dataclass(kw_only=True)
class ImageFolder(ListedSamples):
    """Hashes the files as they are, which is quicker than decoding them."""

    preprocessing_digest: str

    def digest(self, index: int) -> str:
        label = None if self.labels is None else self.labels[index]
        if isinstance(label, Mapping):  # Printing an array rounds and shortens it.
            label = {key: array.tolist() for key, array in label.items()}
        facts = f"{self.identity(index)} {label} {self.preprocessing_digest}"
        return hashlib.sha256(facts.encode()).hexdigest()

    def identity(self, index: int) -> str:
        try:
            return hashlib.sha256(self.raw[index].read_bytes()).hexdigest()
        except OSError as error:
            raise InputError(
                f"cannot read the image {self.raw[index]}: {error.strerror}."
            ) from error


def load(options: ImagesOptions, model: AbstractModel) -> Samples:
    check_batch_axis(model)
    preprocessing = image_preprocessing(model)
    if (root := options.path) is None:
        return PhotoCrops(options.crops, preprocessing)
    if root.is_file() and (source := _ANNOTATIONS.get(root.suffix.lower())):
        raise InputError(f"{root} is not a folder. For labelled boxes, set data.uses to {source}.")
    notes = list(preprocessing.notes)
    files = _readable(root, _pictures(root, notes), options.skip_corrupt, notes)
    in_folders = [name for name in files if "/" in name]
    labels = None
    if options.labelled and (task := task_of(model).task).label != "class":
        labels = _numbers(in_folders, options) if task.label == "number" else None
        if labels is None:
            notes.append(f"a folder of images has no labels for the task '{task.name}'.")
    elif options.labelled and not in_folders:
        notes.append(f"{root} has no class folders; accuracy needs labelled images.")
    elif options.labelled:
        folders = [name.partition("/")[0] for name in in_folders]
        named = ((folder, f"the folder {root / folder}") for folder in folders)
        labels = class_indices(named, model, options.classes, notes)
    if labels is not None and (loose := [name for name in files if "/" not in name]):
        notes.append(f"left out {counted(loose, 'image')} in {root} but in no class folder.")
        files = in_folders

    paths = [root / name for name in files]
    return image_folder(paths, preprocessing, labels, notes)


def image_folder(
    paths: Sequence[Path], preprocessing: ImagePreprocessing, labels: Array | None, notes: list[str]
) -> ImageFolder:
    read = preprocessing.reader(lambda path: (read_image(path), str(path)))
    return ImageFolder(paths, read, labels, notes, preprocessing_digest=preprocessing.digest)


def _numbers(files: Sequence[str], options: ImagesOptions) -> Array | None:
    """If every folder is called by a whole number, or has one in `data.classes`."""
    folders = [name.partition("/")[0] for name in files]
    names = [str(options.classes.get(folder, folder)) for folder in folders]
    are_numbers = names and all(re.fullmatch(r"-?\d{1,15}", name) for name in names)
    return np.array(list(map(int, names)), np.int64) if are_numbers else None


def _pictures(root: Path, notes: list[str]) -> list[str]:
    files = list(image_files.visible_files(root))
    pictures = [name for name in files if name.lower().endswith(image_files.READABLE)]
    if not pictures:
        others = f"only {counted(files, 'other file')}" if files else "it is empty"
        raise InputError(
            f"there are no images in {root}: {others}. Set data.path to a folder of "
            f"{', '.join(image_files.READABLE)} files, or leave it out to use sample photos."
        )
    if others := counted([n for n in files if n.lower().endswith(image_files.UNREADABLE)], "file"):
        notes.append(f"left out {others} in a format that is not read. Convert to JPEG or PNG.")
    return pictures


def _readable(root: Path, files: list[str], skip_corrupt: bool, notes: list[str]) -> list[str]:
    good, corrupt = [], []
    for name in files:
        try:
            image_files.check(root / name, thoroughly=skip_corrupt)
        except InputError as error:
            if not skip_corrupt:
                raise InputError(f"{error} Or set data.skip_corrupt to true.") from error
            corrupt.append(name)
        else:
            good.append(name)
    if not good:
        raise InputError(f"{root} has only {counted(corrupt, 'corrupt image')}. Replace them.")
    if corrupt:
        notes.append(f"skipped {counted(corrupt, 'corrupt image')} in {root}.")
    return good
