"""The table of builds that closes a run and opens its summary."""

from modelpress.host.metric_catalog import MetricCatalog
from modelpress.reports.metric_formats import build_figure, printable
from modelpress.results.manifest import Manifest

_GAP = 2


def build_rows(manifest: Manifest, width: int = 120) -> tuple[list[str], list[list[str]]]:
    """A header and a row per build. Metrics that nothing declares are never left out.

    With only the built-in ones, and with ids of up to 15 characters, it can fit 80 columns.
    """
    catalog = manifest.catalog()
    measured = {name for build in manifest.builds.values() for name in build.metrics}
    own = sorted(name for name in measured if name.partition("/")[0] not in catalog)
    quality, speed = catalog.foremost("quality", "validation"), catalog.foremost("time", "speedup")
    names = [x for x in (*catalog.foremost("size"), *quality, *own, *speed) if x in measured]
    labelled = {name for name in names if catalog[name].needs_labels}
    names = [x for x in names if x in labelled or labelled.isdisjoint(catalog[x].gives_way_to)]
    # What validation found is in the verdict too, so its columns are the first to go.
    for name in sorted(names, key=lambda name: catalog[name].kind != "validation"):
        is_spare = any(other in names for other in catalog[name].gives_way_to)
        if is_spare and _width(_rows(manifest, catalog, names)) > width:
            names.remove(name)
    header, *rows = _rows(manifest, catalog, names)
    return header, rows


def _rows(manifest: Manifest, catalog: MetricCatalog, names: list[str]) -> list[list[str]]:
    short = [catalog[name].short_title for name in names]
    titles = (
        title if title and short.count(title) == 1 else catalog.title(name)
        for name, title in zip(names, short, strict=True)
    )
    return [["Build", *map(printable, titles), "Verdict"]] + [
        [printable(id), *(build_figure(catalog[x], x, build) for x in names), build.verdict]
        for id, build in manifest.builds.items()
    ]


def _width(rows: list[list[str]]) -> int:
    return sum(max(map(len, column)) + _GAP for column in zip(*rows, strict=True)) - _GAP
