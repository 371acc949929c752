"""Images and boxes as YOLO lays them out: a `data.yaml`, and a text file for each image."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from modelpress.api import AbstractModel, InputError, Samples, describe
from modelpress_plugins.sources.data import YoloOptions, image_files
from modelpress_plugins.sources.data.annotated_images import (
    Annotation,
    annotated_images,
    read_text,
    upright_size,
)

SUFFIXES = (".yaml", ".yml")
MAX_BYTES = 2**26
"""Of each text file."""

_OVERHANG = 0.01
"""How far outside 0..1 rounding may take a coordinate."""


def load(options: YoloOptions, model: AbstractModel) -> Samples:
    path = options.path / "data.yaml" if options.path.is_dir() else options.path
    settings = _parsed(path)
    names = _names(settings, path)
    entries = settings.get(options.split) or settings.get({"val": "valid"}.get(options.split))
    if not entries:
        raise InputError(f"{path} has no `{options.split}`. Set data.split to one that it has.")
    paths = [
        image
        for entry in (entries if isinstance(entries, list) else [entries])
        for image in _images(_located(entry, settings.get("path"), path))
    ]
    if not paths:
        raise InputError(f"{path}: `{options.split}` has no images. Add some, or set data.split.")
    sizes = [upright_size(image, str(path)) for image in paths]
    files = list(map(_label_file, paths))
    images = [
        (image, list(_annotations(file, size, names)) if file.is_file() else [])
        for image, file, size in zip(paths, files, sizes, strict=True)
    ]
    notes = []
    if options.labelled and (lacking := [file for file in files if not file.is_file()]):
        notes.append(
            f"{len(lacking)} of the {len(paths)} images have no label file, such as {lacking[0]}, "
            "and are taken to show no object."
        )
    return annotated_images(images, names, path, options, model, notes)


def _parsed(path: Path) -> dict[Any, Any]:
    try:
        # Every value stays text, so that a class called `no` or `007` keeps its name.
        settings = yaml.load(read_text(path, MAX_BYTES), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {describe(error)}. Correct it.") from error
    if not isinstance(settings, dict):
        raise InputError(f"{path} is not a YOLO data.yaml. Give one with `val` and `names`.")
    return {str(key).lower(): value for key, value in settings.items()}


def _names(settings: Mapping[str, Any], path: Path) -> dict[int, str]:
    names, count = settings.get("names"), settings.get("nc")
    if isinstance(names, list):
        names = {str(index): name for index, name in enumerate(names)}
    if not (
        names
        and isinstance(names, dict)
        and all(key.isdecimal() and isinstance(name, str) for key, name in names.items())
    ):
        raise InputError(f"{path} needs `names`: a list of class names, or a name for each index.")
    if count not in (None, str(len(names))):
        raise InputError(f"{path} has {len(names)} `names`, and another `nc`. Make them agree.")
    return {int(key): name for key, name in names.items()}


def _located(entry: Any, root: Any, path: Path) -> Path:
    """`root` is often where the data set once lay, and exports start an entry with `../`."""
    if not isinstance(entry, str) or not isinstance(root, str | None):
        raise InputError(f"{path}: `path` and each split must be paths. Correct them.")
    entry = entry.replace("\\", "/")
    roots = (path.parent / (root or "").replace("\\", "/"), path.parent)
    tried = [folder / name for name in (entry, entry.removeprefix("../")) for folder in roots]
    if (found := next(filter(Path.exists, tried), None)) is None:
        raise InputError(f"{path} names {tried[0]}, which does not exist. Correct it.")
    return found


def _images(place: Path) -> list[Path]:
    """In a folder, or listed in a text file."""
    if place.is_dir():
        names = image_files.visible_files(place)
        return [place / name for name in names if name.lower().endswith(image_files.READABLE)]
    lines = (line.strip().replace("\\", "/") for line in read_text(place, MAX_BYTES).splitlines())
    return [place.parent / line for line in lines if line]


def _label_file(image: Path) -> Path:
    """Under `labels` in place of the last folder called `images`, or else beside the image."""
    beside = image.with_suffix(".txt")
    folder = next((parent for parent in image.parents if parent.name.lower() == "images"), None)
    if folder is None:
        return beside
    apart = [folder.with_name(name) / beside.relative_to(folder) for name in ("labels", "Labels")]
    return next(filter(Path.is_file, [*apart, beside]), apart[0])


def _annotations(
    file: Path, size: tuple[int, int], names: Mapping[int, str]
) -> Iterator[Annotation]:
    form = "Give a class, and the box's centre x, centre y, width and height between 0 and 1."
    for number, line in enumerate(read_text(file, MAX_BYTES).splitlines(), 1):
        if not (cells := line.partition("#")[0].split()):
            continue
        where = f"{file}:{number}: '{line.strip():.80}'"
        try:
            category, *numbers = map(float, cells)
        except ValueError as error:
            raise InputError(f"{where} holds something that is no number. {form}") from error
        if len(numbers) < 4 or len(numbers) % 2:
            raise InputError(f"{where} has {len(cells)} numbers, not 5. {form}")
        points = np.reshape(numbers, (-1, 2))
        if not ((points >= -_OVERHANG) & (points <= 1 + _OVERHANG)).all():
            raise InputError(f"{where} has a coordinate outside 0..1. {form}")
        if category not in names:
            raise InputError(f"{where} has a class that `names` lacks. Correct it, or add a name.")
        if len(points) == 2:  # More are an outline.
            points = np.array([points[0] - points[1] / 2, points[0] + points[1] / 2])
        low, high = points.min(0) * size, points.max(0) * size
        yield Annotation([*low, *high], int(category), float((high - low).prod()))
