"""The table of builds that closes a run and opens its summary."""

from modelpress.reports.metric_formats import METRICS, build_figure, metric, printable
from modelpress.results.manifest import Manifest

_QUALITY = ("size_mb", "top1", "top1_drop", "agreement", "kl", "spread_error", "max_error")
_SPEED = ("latency_ms", "speedup")
_SHORT_TITLES = {
    "top1_drop": "Drop",
    "agreement": "Agree",
    "spread_error": "Err/spread",
    "max_error": "Error",
}

# While the table is too wide, the first of each pair goes if the second stays.
_SPARE = (
    ("max_error", "spread_error"),
    ("top1", "top1_drop"),
    ("kl", "spread_error"),
    ("kl", "max_error"),
    ("speedup", "latency_ms"),
)
_GAP = 2


def build_rows(manifest: Manifest, width: int = 120) -> tuple[list[str], list[list[str]]]:
    """A header and a row per build. Users' and plugins' own metrics are never left out.

    Without those, and with ids of up to 15 characters, it can fit 80 columns.
    """
    measured = {name for build in manifest.builds.values() for name in build.metrics}
    if "top1" in measured:
        measured.discard("agreement")
    for spare, kept in _SPARE:
        if kept in measured and _width(_rows(manifest, measured)) > width:
            measured.discard(spare)
    header, *rows = _rows(manifest, measured)
    return header, rows


def _rows(manifest: Manifest, measured: set[str]) -> list[list[str]]:
    own = sorted(name for name in measured if name.partition("/")[0] not in METRICS)
    names = [name for name in (*_QUALITY, *own, *_SPEED) if name in measured]
    titles = (printable(_SHORT_TITLES.get(name, metric(name).title)) for name in names)
    return [["Build", *titles, "Verdict"]] + [
        [printable(id), *(build_figure(name, build) for name in names), build.verdict]
        for id, build in manifest.builds.items()
    ]


def _width(rows: list[list[str]]) -> int:
    return sum(max(map(len, column)) + _GAP for column in zip(*rows, strict=True)) - _GAP
