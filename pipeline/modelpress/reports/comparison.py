"""Two runs side by side: their metrics, and what differed in how they were made."""

from collections.abc import Callable

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from modelpress.host.metric_catalog import MetricCatalog
from modelpress.reports.findings import metric_changes
from modelpress.reports.flat_recipe import recipe_settings
from modelpress.reports.metric_formats import printable
from modelpress.results.manifest import Manifest

_ABSENT = "(none)"
_DIGEST = 12
_STYLES = {"better": "green", "worse": "red", "": ""}

_ASPECTS: dict[str, Callable[[Manifest], dict[str, str]]] = {
    "recipe": lambda run: recipe_settings(run.recipe),
    "data": lambda run: {
        name: f"{split.samples} samples, {split.digest[:_DIGEST]}"
        for name, split in run.data.items()
    },
    "weights": lambda run: {"hash": run.source.weights[:_DIGEST]},
    "libraries": lambda run: {"python": run.environment.python, **run.environment.packages},
    "machine": lambda run: {
        "CPU": run.environment.cpu,
        "cores": str(run.environment.cores),
        "platform": run.environment.platform,
    },
}


def differences(first: Manifest, second: Manifest) -> list[tuple[str, str, str, str]]:
    """Rows of aspect, key, first value and second value."""
    rows = []
    for aspect, read in _ASPECTS.items():
        a, b = read(first), read(second)
        rows += [
            (aspect, key, a.get(key, _ABSENT), b.get(key, _ABSENT))
            for key in a | b
            if a.get(key) != b.get(key)
        ]
    return rows


def comparison(first: Manifest, second: Manifest) -> RenderableType:
    parts: list[RenderableType] = [
        _text(f"{letter}: {run.name} {run.run_id}, {run.status}", "bold")
        for letter, run in (("A", first), ("B", second))
    ]
    parts += ["", _metrics(first, second)]
    if first.environment.cpu != second.environment.cpu:
        parts.append("Speed is not compared: the runs had different CPUs.")
    rows = differences(first, second)
    if rows:
        parts += ["", _text("What differed, A -> B", "bold")]
        parts += [_line(f"{aspect:<10} {key}: {a} -> {b}") for aspect, key, a, b in rows]
    if same := [aspect for aspect in _ASPECTS if all(row[0] != aspect for row in rows)]:
        parts += ["", _text(f"The same in both: {', '.join(same)}.")]
    return Group(*parts)


def _metrics(first: Manifest, second: Manifest) -> Table:
    table = Table(box=None, pad_edge=False)
    for title in ("Build", "Metric", "A", "B", "Change"):
        table.add_column(title, overflow="fold")
    like_cpus = first.environment.cpu == second.environment.cpu
    catalog = MetricCatalog(first.catalog() | second.catalog())
    groups = [("(source)", first.source.metrics, second.source.metrics, ("", ""))]
    for build_id in first.builds | second.builds:
        a, b = first.builds.get(build_id), second.builds.get(build_id)
        verdicts = a.verdict if a else _ABSENT, b.verdict if b else _ABSENT
        groups.append((build_id, a.metrics if a else {}, b.metrics if b else {}, verdicts))
    for label, before, after, verdicts in groups:
        rows = [[_text("verdict"), *map(_text, verdicts)]] if any(verdicts) else []
        for name, change in metric_changes(catalog, before, after, like_cpus).items():
            difference = _text(f"{change.difference} {change.trend}".strip(), _STYLES[change.trend])
            rows.append([_text(name), _text(change.before), _text(change.after), difference])
        for index, row in enumerate(rows):
            table.add_row(_text("" if index else label, "bold"), *row)
    return table


def _line(text: str) -> Text:
    """Never broken, so that a path or a key can be searched for."""
    return Text(printable(text), no_wrap=True, overflow="ignore")


def _text(text: str, style: str = "") -> Text:
    """Never a plain string, in which rich would read [brackets] as markup."""
    return Text(printable(text), style)
