"""The table of builds that closes a run and opens its summary."""

from modelpress.runner.manifest import Manifest
from modelpress.tracking.figures import figure, metric, printable

_COLUMNS = ("size_mb", "top1", "top1_drop", "agreement", "kl", "max_error", "latency_ms", "speedup")
_SHORT_TITLES = {"top1_drop": "Drop", "agreement": "Agree", "max_error": "Error"}

# While the table is too wide, each of these goes if the one beside it stays.
_SPARE = {"top1_drop": "top1", "kl": "max_error"}
_GAP = 2


def build_rows(manifest: Manifest, width: int = 100) -> tuple[list[str], list[list[str]]]:
    """A header and a row per build. With ids of up to 15 characters it can fit 80 columns."""
    measured = {name for build in manifest.builds.values() for name in build.metrics}
    if "top1" in measured:
        measured.discard("agreement")
    for spare, kept in _SPARE.items():
        if kept in measured and _width(_rows(manifest, measured)) > width:
            measured.discard(spare)
    header, *rows = _rows(manifest, measured)
    return header, rows


def _rows(manifest: Manifest, measured: set[str]) -> list[list[str]]:
    names = [name for name in _COLUMNS if name in measured]
    header = ["Build", *(_SHORT_TITLES.get(name, metric(name).title) for name in names), "Verdict"]
    return [header] + [
        [printable(id), *(figure(name, build.metrics.get(name)) for name in names), build.verdict]
        for id, build in manifest.builds.items()
    ]


def _width(rows: list[list[str]]) -> int:
    return sum(max(map(len, column)) + _GAP for column in zip(*rows, strict=True)) - _GAP
