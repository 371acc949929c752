"""The table of builds that closes a run and opens its reports."""

from modelpress.runner.manifest import Manifest
from modelpress.tracking.figures import figure, metric, printable

# Each column shows the first of its metrics that any build has.
_COLUMNS = (
    ("size_mb",),
    ("top1", "agreement"),
    ("max_error", "kl"),
    ("latency_ms",),
    ("speedup",),
)
_SHORT_TITLES = {"agreement": "Agree", "max_error": "Error"}


def build_rows(manifest: Manifest) -> tuple[list[str], list[list[str]]]:
    """A header and a row per build. With ids of up to 15 characters it fits 80 columns."""
    measured = {name for build in manifest.builds.values() for name in build.metrics}
    choices = ([name for name in column if name in measured] for column in _COLUMNS)
    names = [choice[0] for choice in choices if choice]
    header = ["Build", *(_SHORT_TITLES.get(name, metric(name).title) for name in names), "Verdict"]
    rows = [
        [printable(id), *(figure(name, build.metrics.get(name)) for name in names), build.verdict]
        for id, build in manifest.builds.items()
    ]
    return header, rows
