"""A folder of images, or of class folders."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from modelpress.api import AbstractModel, Array, Batch, InputError, Samples, task_of
from modelpress_plugins.sources.data import ImagesOptions, image_files
from modelpress_plugins.sources.data.classes import NO_SCORES, Classes, class_count
from modelpress_plugins.sources.data.inputs import check_batch_axis, stack
from modelpress_plugins.sources.data.photos import PhotoCrops
from modelpress_plugins.sources.data.preprocessing import ImagePreprocessing, image_preprocessing


@dataclass
class ImageFolder(Samples):
    root: Path
    files: Sequence[str]
    labels: Array | None
    preprocessing: ImagePreprocessing
    notes: Sequence[str] = ()

    def __post_init__(self) -> None:
        self.labelled = self.labels is not None

    def __len__(self) -> int:
        return len(self.files)

    def batch(self, indices: Sequence[int]) -> Batch:
        paths = [self.root / self.files[index] for index in indices]
        samples = [self.preprocessing.apply(image_files.read(path), str(path)) for path in paths]
        labels = None if self.labels is None else self.labels[list(indices)]
        return Batch(stack(samples, "model.preprocess"), labels)

    def digest(self, index: int) -> str:
        label = None if self.labels is None else self.labels[index]
        facts = f"{self.identity(index)} {label} {self.preprocessing.digest}"
        return hashlib.sha256(facts.encode()).hexdigest()

    def identity(self, index: int) -> str:
        path = self.root / self.files[index]
        try:
            return hashlib.sha256(path.read_bytes()).hexdigest()
        except OSError as error:
            raise image_files.UnreadableImage(path, str(error.strerror)) from error


def load(options: ImagesOptions, model: AbstractModel) -> Samples:
    check_batch_axis(model)
    preprocessing = image_preprocessing(model)
    if (root := options.path) is None:
        return PhotoCrops(options.crops, preprocessing)
    notes = list(preprocessing.notes)
    files = _readable(root, _pictures(root, notes), options.skip_corrupt, notes)
    in_folders = [name for name in files if "/" in name]
    labels = None
    if options.labelled and (task := task_of(model).task).label != "class":
        notes.append(f"a folder of images has no labels for the task '{task.name}'.")
    elif options.labelled and not in_folders:
        notes.append(f"{root} has no class folders; top-1 needs labelled images.")
    elif options.labelled and (count := class_count(model)):
        classes = Classes(model, count, options.classes)
        folders = [name.partition("/")[0] for name in in_folders]
        index = {f: classes.index(f, f"the folder {root / f}") for f in dict.fromkeys(folders)}
        labels = np.array([index[folder] for folder in folders], np.int64)
        notes += classes.notes
        if loose := [name for name in files if "/" not in name]:
            notes.append(f"left out {_counted(loose, 'image')} in {root} but in no class folder.")
        files = in_folders
    elif options.labelled:
        notes.append(NO_SCORES)
    return ImageFolder(root, files, labels, preprocessing, notes)


def _pictures(root: Path, notes: list[str]) -> list[str]:
    files = list(image_files.visible_files(root))
    pictures = [name for name in files if name.lower().endswith(image_files.READABLE)]
    if not pictures:
        others = f"only {_counted(files, 'other file')}" if files else "it is empty"
        raise InputError(
            f"there are no images in {root}: {others}. Set data.path to a folder of "
            f"{', '.join(image_files.READABLE)} files, or leave it out to use sample photos."
        )
    if others := _counted([n for n in files if n.lower().endswith(image_files.UNREADABLE)], "file"):
        notes.append(f"left out {others} in a format that is not read. Convert to JPEG or PNG.")
    return pictures


def _readable(root: Path, files: list[str], skip_corrupt: bool, notes: list[str]) -> list[str]:
    good, corrupt = [], []
    for name in files:
        try:
            image_files.check(root / name, thoroughly=skip_corrupt)
        except image_files.UnreadableImage:
            if not skip_corrupt:
                raise
            corrupt.append(name)
        else:
            good.append(name)
    if not good:
        raise InputError(f"{root} has only {_counted(corrupt, 'corrupt image')}. Replace them.")
    if corrupt:
        notes.append(f"skipped {_counted(corrupt, 'corrupt image')} in {root}.")
    return good


def _counted(names: Sequence[str], noun: str) -> str:
    """As in "2 corrupt images (a.png, b.png)", and empty if there are none."""
    shown = ", ".join([*names[:10], "..."] if len(names) > 10 else names)
    return f"{len(names)} {noun}{'s' * (len(names) > 1)} ({shown})" if names else ""
