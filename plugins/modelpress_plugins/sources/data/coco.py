"""Images and boxes from an annotation file in COCO's format."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from modelpress.api import AbstractModel, InputError, Samples, describe
from modelpress_plugins.sources.data import CocoOptions, ImagesOptions, YoloOptions, yolo
from modelpress_plugins.sources.data.annotated_images import (
    Annotation,
    annotated_images,
    read_text,
    upright_size,
)
from modelpress_plugins.sources.data.images import load as load_images

MAX_BYTES = 2**30

STAND_INS = 32
"""Few, since a detector takes seconds for each."""

Record = dict[str, Any]


def load(options: CocoOptions, model: AbstractModel) -> Samples:
    path = _annotation_file(options.path) if options.path else None
    if path is None:
        plain = ImagesOptions(path=options.path or options.images, crops=STAND_INS)
        return load_images(plain.model_copy(update={"labelled": options.labelled}), model)
    if path.suffix.lower() in yolo.SUFFIXES:
        shared: Record = {"classes": options.classes, "labelled": options.labelled}
        return yolo.load(YoloOptions(path=path, **shared), model)
    content = _parsed(path)
    categories, images = (_by_id(content, key, path) for key in ("categories", "images"))
    names = {
        _category(id, where): str(_field(x, "name", where)) for id, (x, where) in categories.items()
    }
    files = {id: _file_name(*entry) for id, entry in images.items()}
    if not files:
        raise InputError(f"{path} lists no images. Give the annotation file of a COCO data set.")
    folder = options.images or _folder_of(path, next(iter(files.values())))
    sizes = {id: _checked_size(folder / files[id], *entry) for id, entry in images.items()}
    found: dict[str, list[Annotation]] = {id: [] for id in images}
    for record, where in _records(content, "annotations", path):
        image, category = (_id(record, key, where) for key in ("image_id", "category_id"))
        for key, id, known in (("images", image, images), ("categories", category, categories)):
            if id not in known:
                raise InputError(f"{where} names the id {id}, which `{key}` lacks. Correct it.")
        found[image].append(_annotation(record, int(category), sizes[image], where))
    # COCO's evaluator ranks equal scores by their images' ids.
    order = sorted(images, key=lambda id: (len(id), id))
    listed = [(folder / files[id], found[id]) for id in order]
    return annotated_images(listed, names, path, options, model, [])


def _annotation_file(path: Path) -> Path | None:
    if not path.is_dir():
        return path
    found = sorted(
        x for form in ("*.json", "annotations/*.json", "data.yaml") for x in path.glob(form)
    )
    if len(found) > 1:
        raise InputError(
            f"{path} holds {found[0].name}, {found[1].name} and perhaps more. Set data.path to "
            "the annotation file, or data.uses to images for the images alone."
        )
    return next(iter(found), None)


def _parsed(path: Path) -> Record:
    try:
        content = json.loads(read_text(path, MAX_BYTES))
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is not valid JSON: {describe(error)}. Export it again."
        ) from error
    if not isinstance(content, dict) or "images" not in content:
        raise InputError(
            f"{path} is not a COCO annotation file: an object with `images`, `annotations` and "
            "`categories`. Set data.path to one, such as instances_val2017.json."
        )
    return content


def _records(content: Record, key: str, path: Path) -> Iterator[tuple[Record, str]]:
    """Each with the words that name it."""
    records = content.get(key) or []
    if not isinstance(records, list):
        raise InputError(f"{path}: `{key}` is not a list. Make it a list of objects.")
    for index, record in enumerate(records):
        where = f"{path}: {key}[{index}]"
        if not isinstance(record, dict):
            raise InputError(f"{where} is {record!r:.40}, not an object. Correct or remove it.")
        yield record, f"{where} (id {record['id']!r:.40})" if "id" in record else where


def _by_id(content: Record, key: str, path: Path) -> dict[str, tuple[Record, str]]:
    by_id: dict[str, tuple[Record, str]] = {}
    for record, where in _records(content, key, path):
        if (id := _id(record, "id", where)) in by_id:
            raise InputError(f"{where} has the id of an earlier one. Give each its own.")
        by_id[id] = record, where
    return by_id


def _field(record: Record, key: str, where: str) -> Any:
    if record.get(key) is None:
        raise InputError(f"{where} has no `{key}`. Add it, or remove the record.")
    return record[key]


def _id(record: Record, key: str, where: str) -> str:
    """Tools write one id as 7, 7.0 or "7"."""
    id = _field(record, key, where)
    return str(int(id) if isinstance(id, float) and id.is_integer() else id)


def _category(id: str, where: str) -> int:
    try:
        return int(id)
    except ValueError as error:
        raise InputError(f"{where} has an id that is no whole number. Correct it.") from error


def _file_name(record: Record, where: str) -> str:
    return str(_field(record, "file_name", where)).replace("\\", "/")


def _folder_of(path: Path, name: str) -> Path:
    """Beside the file or its folder, and perhaps named as instances_val2017.json implies."""
    inner = ("", "images", split := path.stem.rpartition("_")[2], f"images/{split}", "data")
    for folder in (root / part for root in path.parents[:2] for part in inner):
        if (folder / name).is_file():
            return folder
    raise InputError(f"the image {name} is not beside {path}. Set data.images to its folder.")


def _checked_size(image: Path, record: Record, where: str) -> tuple[int, int]:
    size = upright_size(image, where)
    stated = [_number(record.get(key) or 0, key, where) for key in ("width", "height")]
    if all(stated) and tuple(stated) != size:
        raise InputError(
            f"{where} is labelled at {stated[0]:g} x {stated[1]:g} pixels, and {image} is "
            f"{size[0]} x {size[1]} when upright. Give the images that were labelled."
        )
    return size


def _number(value: Any, key: str, where: str) -> float:
    try:
        if math.isfinite(number := float(value)):
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"{where} has {value!r:.40} in `{key}`, which is no number. Correct it.")


def _annotation(record: Record, category: int, size: tuple[int, int], where: str) -> Annotation:
    box = _field(record, "bbox", where)
    form = "Give [left, top, width, height], in pixels."
    if not isinstance(box, list) or len(box) != 4:
        raise InputError(f"{where} has the bbox {box!r:.80}. {form}")
    left, top, width, height = (_number(value, "bbox", where) for value in box)
    if min(width, height) < 0:
        raise InputError(f"{where} has the bbox {box}, whose size is negative. {form}")
    if left > size[0] or top > size[1] or left + width < 0 or top + height < 0:
        raise InputError(f"{where} has the bbox {box}, outside its image of {list(size)}. {form}")
    area = _number(record.get("area") or width * height, "area", where)
    if area < 0:
        raise InputError(f"{where} has the area {area:g}, which is negative. Correct or remove it.")
    is_crowd = bool(_number(record.get("iscrowd") or 0, "iscrowd", where))
    return Annotation((left, top, left + width, top + height), category, area, is_crowd)
