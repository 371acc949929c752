"""From a raw sample and what `TaskHandler.decode` made of it to what the report shows.

A result is known by its shape and not by its task, so a plugin's task gets the same pictures.
"""

import math
import reprlib
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from pathlib import PurePath
from typing import Any

import numpy as np

from modelpress.results.examples.pictures import compare_masks, thumbnail
from modelpress.results.examples.records import Example, Item, Result, Sample
from modelpress.results.examples.texts import Span, marked, shortened
from modelpress.serving.audio_reading import Clip
from modelpress.sources.samples import Photo

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_SAME_OBJECT = 0.5
"""The overlap from which two boxes of one class are taken for the same object."""
_MOST_ITEMS = 100
_MOST_CLASSES = 5
_MOST_NUMBERS = 8
"""A longer vector, such as an embedding, tells a reader nothing."""
_LONGEST_LABEL = 80


def example_of(
    raw: Any,
    index: int,
    results: tuple[Any, Any] | None,
    names: Sequence[str] | None = None,
    label: int | None = None,
) -> tuple[Sample, Example]:
    """A sample and its `(source, build)` results, small enough to go into `Findings.examples`.

    `raw` is the sample's entry in `Batch.raw`, if any, and `index` its position in the data source.
    `names` are those of the classes, and `label` is the sample's class.
    """
    sample = Sample(index=index, label="" if label is None else class_name(label, names))
    if isinstance(raw, Photo):
        sample.photo = thumbnail(raw.preview)
    if isinstance(raw, Photo | Clip):
        path = PurePath(raw.name)
        sample.name = shortened(PurePath(*path.parts[-2:]) if path.is_absolute() else raw.name, 200)
    sample.texts = [shortened(text) for text in _texts(raw)]
    return sample, Example() if results is None else _compare(*results, raw, names)


def class_name(key: str | int, names: Sequence[str] | None) -> str:
    """The name of a class, given its index or its name."""
    if not isinstance(key, str):
        key = names[key] if names and 0 <= key < len(names) else f"class {key}"
    return shortened(key, _LONGEST_LABEL)


def _compare(source: Any, build: Any, raw: Any, names: Sequence[str] | None) -> Example:
    if _is_mask(source) and _is_mask(build) and source.shape == build.shape:
        return compare_masks(source, build, lambda index: class_name(index, names))
    sides = [[side] if isinstance(side, Mapping) else side for side in (source, build)]
    if all(isinstance(side, list) and all(map(_is_scored, side)) for side in sides):
        entries = [*sides[0], *sides[1]]
        for fits, show in ((_is_box, _boxes), (_is_span, _spans), (_is_class, _classes)):
            if all(map(fits, entries)):
                first, second = sides
                return Example(source=show(first, second, raw), build=show(second, first, raw))
    if _is_embedding(source):
        return Example()
    return Example(source=Result(text=_as_text(source)), build=Result(text=_as_text(build)))


def _boxes(entries: list[Any], others: list[Any], raw: Any) -> Result:
    best, unmatched = (
        sorted(side, key=lambda entry: -entry["score"])[:limit]
        for side, limit in ((entries, _MOST_ITEMS), (others, None))
    )
    items = []
    for entry in best:
        overlaps = [_overlap(entry, other) for other in unmatched]
        item = _item(entry["label"], entry, differs=max(overlaps, default=0) < _SAME_OBJECT)
        if not item.differs:
            del unmatched[overlaps.index(max(overlaps))]
        if isinstance(raw, Photo):
            corners = np.array([entry["box"][key] for key in _CORNERS], float) / (raw.size * 2)
            item.box = tuple(corners.clip(0, 1).round(4).tolist())
        items.append(item)
    count = f"{len(entries)} {'box' if len(entries) == 1 else 'boxes'}"
    return Result(items=items, text=count if entries or others else "nothing found")


def _overlap(first: Mapping[str, Any], second: Mapping[str, Any]) -> float:
    """Intersection over union, and 0 between classes."""
    if first["label"] != second["label"]:
        return 0.0
    a, b = ([entry["box"][key] for key in _CORNERS] for entry in (first, second))
    shared = math.prod(max(min(a[i + 2], b[i + 2]) - max(a[i], b[i]), 0) for i in (0, 1))
    union = sum((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b)) - shared
    return shared / union if union > 0 else float(a == b)


def _spans(entries: list[Any], others: list[Any], raw: Any) -> Result:
    spans, other_spans = _compared_spans(entries, others), _compared_spans(others, entries)
    if texts := _texts(raw):
        pieces = marked(texts[-1], spans, other_spans)
        found = any(span.start < span.end for span in spans)
        return Result(pieces=pieces, text="" if found else "nothing found")
    items = [
        _item(f"{entry.get('word', entry.get('answer', ''))} {item.label}", entry, item.differs)
        for entry, (_, _, item) in zip(entries[:_MOST_ITEMS], spans, strict=False)
    ]
    return Result(items=items, text="" if items else "nothing found")


def _compared_spans(entries: list[Any], others: list[Any]) -> list[Span]:
    def identity(entry: Mapping[str, Any]) -> tuple[int, int, str]:
        kind = entry.get("entity_group", entry.get("entity", ""))
        return int(entry["start"]), int(entry["end"]), str(kind)

    shared, own = set(map(identity, others)), map(identity, entries)
    return [
        Span(start, end, _item(kind, entry, differs=(start, end, kind) not in shared))
        for entry, (start, end, kind) in zip(entries, own, strict=True)
    ]


def _classes(entries: list[Any], others: list[Any], raw: Any) -> Result:
    items = [_item(entry["label"], entry) for entry in entries[:_MOST_CLASSES]]
    if items:
        items[0].differs = not others or entries[0]["label"] != others[0]["label"]
    return Result(items=items, text="" if items else "nothing found")


def _item(label: Any, entry: Mapping[str, Any], differs: bool = False) -> Item:
    text = shortened(label, _LONGEST_LABEL).strip()
    return Item(label=text, score=float(f"{float(entry['score']):.4g}"), differs=differs)


def _as_text(result: Any) -> str:
    if isinstance(result, np.ndarray | np.generic):
        result = result.tolist()
    if isinstance(result, Mapping) and result.keys() == {"text"}:
        result = result["text"]
    return shortened(result if isinstance(result, str) else _Brief().repr(result), 300)


class _Brief(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxlevel, self.maxlist, self.maxdict, self.maxstring = 3, _MOST_NUMBERS, 8, 120

    def repr_float(self, value: float, level: int) -> str:
        return f"{value:.5g}"


def _texts(raw: Any) -> list[str]:
    parts = raw if isinstance(raw, tuple | list) and not isinstance(raw, Photo) else [raw]
    return [part for part in parts if isinstance(part, str)]


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and math.isfinite(value)


def _is_scored(entry: Any) -> bool:
    return isinstance(entry, Mapping) and _is_number(entry.get("score"))


def _is_class(entry: Mapping[str, Any]) -> bool:
    return entry.keys() == {"label", "score"}


def _is_box(entry: Mapping[str, Any]) -> bool:
    box = entry.get("box")
    is_placed = isinstance(box, Mapping) and all(_is_number(box.get(key)) for key in _CORNERS)
    return is_placed and "label" in entry


def _is_span(entry: Mapping[str, Any]) -> bool:
    return all(isinstance(entry.get(key), Integral) for key in ("start", "end"))


def _is_mask(result: Any) -> bool:
    is_map = isinstance(result, np.ndarray) and result.ndim == 2 and result.size > 0
    return is_map and result.dtype.kind in "iub"


def _is_embedding(result: Any) -> bool:
    """Or several, as of a pair of texts."""
    if isinstance(result, np.ndarray):
        return result.dtype.kind == "f" and result.size > _MOST_NUMBERS
    if not isinstance(result, list | tuple) or not result:
        return False
    is_vector = len(result) > _MOST_NUMBERS and all(isinstance(x, float) for x in result)
    return is_vector or all(map(_is_embedding, result))
