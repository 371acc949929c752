"""Laying out the samples on which each build departs most, and the classes that lost most."""

import hashlib
from dataclasses import dataclass

from modelpress.host.metric_catalog import MetricCatalog
from modelpress.reports.metric_formats import figure, number
from modelpress.results.examples.records import Example, Item, Picture, Result, Sample
from modelpress.results.manifest import ClassDrops, Manifest

SIDE = 320
"""The longer side of a drawing, in its own units."""
_MOST_LABELS = 8
"""More would hide the photo. Every box has a tooltip."""
_CHARACTER, _LINE = 5.9, 12
"""The room that a box's label takes."""


@dataclass(frozen=True)
class Card:
    title: str
    figure: str
    sample: Sample
    example: Example


@dataclass(frozen=True)
class Departures:
    cards: list[Card]
    classes: ClassDrops | None


@dataclass(frozen=True)
class DrawnBox:
    x: float
    y: float
    width: float
    height: float
    label: str
    label_x: float
    label_y: float
    label_width: float
    differs: bool


def departures(manifest: Manifest) -> dict[str, Departures]:
    """By build id, for the builds that have any."""
    catalog, found = manifest.catalog(), {}
    for id, build in manifest.builds.items():
        cards = [_card(*pair, catalog) for pair in manifest.examples.of(id)]
        if cards or build.class_drops:
            found[id] = Departures(cards, build.class_drops)
    return found


def photos(manifest: Manifest) -> dict[str, Picture]:
    """By their ids in the page, which holds each once."""
    samples = manifest.examples.samples.values()
    return {photo_id(sample.photo): sample.photo for sample in samples if sample.photo}


def photo_id(photo: Picture) -> str:
    return f"photo-{hashlib.sha256(photo.data.encode()).hexdigest()[:12]}"


def frame(picture: Picture) -> tuple[float, float]:
    """The width and height at which it is drawn."""
    scale = SIDE / max(picture.width, picture.height)
    return round(picture.width * scale, 1), round(picture.height * scale, 1)


def score(item: Item) -> str:
    return "" if item.score is None else f"{item.score:.2f}"


def is_drawn(result: Result | None) -> bool:
    """Whether it goes on the photo, and not beside it."""
    return result is not None and (result.mask is not None or any(x.box for x in result.items))


def boxes(result: Result, photo: Picture) -> list[DrawnBox]:
    """Those that differ come last, so that they lie on top. Labels give way to each other."""
    width, height = frame(photo)
    drawn: list[DrawnBox] = []
    placed = [(item, item.box) for item in result.items if item.box]
    for item, (left, top, right, bottom) in sorted(placed, key=lambda x: not x[0].differs):
        name = item.label if len(item.label) <= 20 else item.label[:19] + "…"
        label = f"{name} {score(item)}"
        room = _CHARACTER * len(label) + 4
        x = max(min(left * width, width - room), 0)
        lines = (top * height - _LINE, top * height, bottom * height - _LINE, bottom * height)
        free = [
            y
            for y in (min(max(line, 0), height - _LINE) for line in lines)
            if not any(_collides(x, y, room, other) for other in drawn)
        ]
        sizes = left * width, top * height, (right - left) * width, (bottom - top) * height
        x0, y0, w, h = (round(max(size, 0), 1) for size in sizes)
        if not free or sum(box.label_width > 0 for box in drawn) >= _MOST_LABELS:
            room = 0
        y = round(free[0], 1) if free else 0
        drawn.append(DrawnBox(x0, y0, w, h, label, round(x, 1), y, round(room, 1), item.differs))
    return drawn[::-1]


def _collides(x: float, y: float, width: float, other: DrawnBox) -> bool:
    beside = x + width <= other.label_x or other.label_x + other.label_width <= x
    return other.label_width > 0 and not beside and abs(y - other.label_y) < _LINE - 0.5


def _card(sample: Sample, example: Example, catalog: MetricCatalog) -> Card:
    if example.metric is None:
        text = f"Outputs differ by up to {number(example.figure)}"
    else:
        text = f"{catalog.title(example.metric)} {figure(catalog[example.metric], example.figure)}"
    return Card(sample.name or f"Sample at index {sample.index}", text, sample, example)
