"""The geometry of the page's charts. The template draws them."""

import math
from collections.abc import Collection
from dataclasses import dataclass

from modelpress.host.metrics import Metric
from modelpress.reports.metric_formats import figure, number
from modelpress.results.manifest import BuildRecord, Manifest

WIDTH, HEIGHT = 920, 360
LEFT, RIGHT, TOP, BOTTOM = 76, 890, 24, 308

_LETTER, _LINE = 7.0, 15.0
_LONGEST_LABEL = 28
_TOP_LAYERS = 8


@dataclass(frozen=True)
class Axis:
    title: str
    ticks: list[float]
    start: float
    end: float

    def place(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + share * (self.end - self.start), 1)


@dataclass
class Point:
    label: str
    kind: str
    """A precision, or `source`."""
    bad: bool
    tip: str
    x: float
    y: float
    label_x: float = 0.0
    label_y: float = 0.0
    anchor: str = "start"


@dataclass(frozen=True)
class Scatter:
    x: Axis
    y: Axis
    points: list[Point]


@dataclass(frozen=True)
class Bar:
    layer: str
    figure: str
    share: float
    """Of the largest, from 0 to 1."""


@dataclass(frozen=True)
class Profile:
    title: str
    bars: list[Bar]
    """In the order recorded."""
    largest: list[Bar]


def accuracy_against_latency(manifest: Manifest) -> Scatter | None:
    catalog = manifest.catalog()
    time = _first_measured(catalog.foremost("time"), manifest.builds.values())
    timed = {id: build for id, build in manifest.builds.items() if time in build.metrics}
    name = _first_measured(catalog.foremost("quality", "validation"), timed.values())
    if time is None or name is None:
        return None
    metric, title = catalog[name], catalog.title(name)
    source = ({} if metric.perfect is None else {name: metric.perfect}) | manifest.source.metrics
    entries = [
        (id, b.precision, b.verdict in ("missed", "failed"), b.metrics) for id, b in timed.items()
    ]
    entries.append(("source", "source", False, source))
    entries = [e for e in entries if all(abs(e[3].get(x, math.inf)) < 1e15 for x in (name, time))]
    if not entries:
        return None
    latencies, values = ([entry[3][x] for entry in entries] for x in (time, name))
    x = Axis(_axis_title(catalog[time]), _ticks(0, max(latencies) * 1.08), LEFT, RIGHT)
    y = Axis(_axis_title(metric), _ticks(*_span(values, percent=metric.unit == "%")), BOTTOM, TOP)
    points = [
        Point(
            label if len(label) <= _LONGEST_LABEL else label[: _LONGEST_LABEL - 1] + "…",
            kind,
            bad,
            f"{label}: {title} {figure(metric, value)}, {figure(catalog[time], latency)}",
            x.place(latency),
            y.place(value),
        )
        for (label, kind, bad, _), latency, value in zip(entries, latencies, values, strict=True)
    ]
    _place_labels(points)
    return Scatter(x, y, points)


def _first_measured(names: list[str], builds: Collection[BuildRecord]) -> str | None:
    return next((name for name in names if any(name in build.metrics for build in builds)), None)


def _axis_title(metric: Metric) -> str:
    unit = f" in {metric.unit}" if metric.unit else ""
    better = {"higher": " (more is better)", "lower": " (less is better)", None: ""}[metric.better]
    return f"{metric.title or metric.name}{unit}{better}"


def layer_profiles(layers: dict[str, dict[str, float]]) -> list[Profile]:
    profiles = []
    for key, title, unit in (("error", "Error", ""), ("time_ms", "Time", " ms")):
        values = {name: x for name, x in layers.get(key, {}).items() if math.isfinite(x)}
        if values:
            peak = max(map(abs, values.values())) or 1.0
            bars = [
                Bar(name or "(the model itself)", number(x) + unit, abs(x) / peak)
                for name, x in values.items()
            ]
            largest = sorted(bars, key=lambda bar: -bar.share)[:_TOP_LAYERS]
            profiles.append(Profile(title, bars, largest))
    return profiles


def _span(values: list[float], percent: bool) -> tuple[float, float]:
    if not percent:
        return min(0, *values), max(0, *values) * 1.1
    # At least a point either way, or a difference of one photo would look like a cliff.
    margin = max(1.0, (max(values) - min(values)) * 0.1)
    return max(0, min(values) - margin), min(100, max(values) + margin)


def _ticks(low: float, high: float) -> list[float]:
    """About five round numbers that cover the range."""
    if high - low < 1e-12:
        high = low + 1
    power = 10 ** math.floor(math.log10((high - low) / 6))
    step = next(power * size for size in (1, 2, 5, 10, 20) if (high - low) / (power * size) <= 7)
    return [step * index for index in range(math.floor(low / step), math.ceil(high / step) + 1)]


def _place_labels(points: list[Point]) -> None:
    """Put each label in the nearest place where it covers no dot and no earlier label."""
    taken = [(point.x - 7, point.y - 7, point.x + 7, point.y + 7) for point in points]
    lines = sorted(range(-20, 21), key=lambda line: (abs(line), -line))
    for point in sorted(points, key=lambda point: (point.y, -point.x)):
        width = len(point.label) * _LETTER
        for line, side in ((line, side) for line in lines for side in (1, -1)):
            x, y = point.x + side * 11, point.y + line * _LINE
            box = (min(x, x + side * width), y - 7, max(x, x + side * width), y + 7)
            inside = box[0] > LEFT and box[2] < WIDTH and box[1] > 0 and box[3] < BOTTOM + 8
            if inside and not any(_overlap(box, other) for other in taken):
                break
        else:
            x, y, side = point.x + 11, point.y, 1
        taken.append(box)
        point.label_x, point.label_y, point.anchor = x, y, "start" if side > 0 else "end"


def _overlap(a: tuple[float, ...], b: tuple[float, ...]) -> bool:
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]
