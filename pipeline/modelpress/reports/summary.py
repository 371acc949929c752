"""`summary.md`: the run in GitHub's Markdown."""

import re

from modelpress.reports import findings
from modelpress.reports.metric_formats import figure, printable
from modelpress.reports.table import build_rows
from modelpress.results.manifest import Manifest

_MARKS = {"passed": "✅", "missed": "❌", "failed": "💥"}
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
# Markup; an underscore that is not inside a word; and what GitHub makes links and emoji of.
_SPECIAL = re.compile(
    r"[\\`*\[\]|~$#!@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.", re.IGNORECASE
)
# GitHub drops a step's whole summary if it passes 1 MiB.
_LONGEST_NOTE = 1000
_MOST_NOTES = 50


def render_summary(manifest: Manifest) -> str:
    blocks = [
        f"## {_MARKS[manifest.status]} {_text(manifest.name)}: {manifest.status}",
        _text(
            f"{findings.headline(manifest)}. Run {manifest.run_id} took {manifest.seconds:.0f} s "
            f"on {manifest.environment.cpu}."
        ),
        *_notes("Problems", findings.problems(manifest)),
    ]
    if manifest.builds:
        blocks.append(_table(*build_rows(manifest)))
    if manifest.mlflow.registered:
        blocks.append(_text(f"Registered as {manifest.mlflow.registered}."))
    if manifest.gates:
        catalog = manifest.catalog()
        rows = [
            [x.metric, x.build or "", figure(catalog[x.metric], x.value), x.outcome, x.reason]
            for x in manifest.gates
        ]
        blocks += ["### Gates", _table(["Metric", "Build", "Value", "Outcome", "Reason"], rows)]
    blocks += _baseline(manifest)
    blocks += _notes("Warnings", findings.warnings(manifest))
    return "\n\n".join(blocks) + "\n"


def _baseline(manifest: Manifest) -> list[str]:
    if manifest.baseline is None:
        return []
    blocks = [f"### Change from the baseline, {_text(manifest.baseline.run_id)}"]
    names, builds = findings.baseline_changes(manifest)
    if names:
        rows = [[id, *(_change(changes.get(x)) for x in names)] for id, changes in builds.items()]
        blocks.append(_table(["Build", *map(manifest.catalog().title, names)], rows))
    return blocks + [_text(caveat) for caveat in findings.baseline_caveats(manifest)]


def _change(change: findings.Change | None) -> str:
    if change is None:
        return ""
    return f"{change.difference} ({change.trend})" if change.trend else change.difference


def _notes(title: str, notes: list[findings.Note]) -> list[str]:
    lines = [
        f"- **{_text(note.subject)}**: {_text(note.text[:_LONGEST_NOTE])}"
        for note in notes[:_MOST_NOTES]
    ]
    if len(notes) > _MOST_NOTES:
        lines.append(f"- {len(notes) - _MOST_NOTES} more are in report.html.")
    return [f"### {title}", "\n".join(lines)] if lines else []


def _table(header: list[str], rows: list[list[str]]) -> str:
    lines = [[*map(_text, header)], ["---"] * len(header), *([*map(_text, row)] for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _text(text: str) -> str:
    """On one line, with nothing that Markdown or HTML would act on."""
    line = " ".join(printable(text).split())
    return _SPECIAL.sub(r"\\\g<0>", line).translate(_ENTITIES)
