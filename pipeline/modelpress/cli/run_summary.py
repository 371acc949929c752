"""Prints a finished run's table of builds, its problems and its verdict."""

from collections import defaultdict
from pathlib import Path

from modelpress.results.manifest import Manifest
from modelpress.terminal import out, say, show_table

COLOURS = {"passed": "green", "missed": "red", "failed": "red", "skipped": "yellow"}


def show_results(manifest: Manifest) -> None:
    from modelpress.reports.findings import source_line
    from modelpress.reports.table import build_rows

    header, rows = build_rows(manifest, out.width if out.is_terminal else 200)
    if rows:
        out.print()
        show_table(header, rows, right=header[1:-1], styles=COLOURS)
    if source := source_line(manifest):
        say(out, source, "dim")
    out.print()
    for stage in manifest.stages:
        if stage.error:
            say(out, f"failed: {stage.id}: {stage.error}", "red")
    for id, build in manifest.builds.items():
        for miss in build.misses:
            say(out, f"missed: {id}: {miss}", "red")
    alike = defaultdict(list)
    for gate in manifest.gates:
        if gate.outcome != "passed":
            alike[gate.outcome, gate.metric, gate.reason].append(gate.build or "no build")
    for (outcome, metric, reason), ids in alike.items():
        which = "every build" if len(ids) == len(manifest.builds) > 1 else ", ".join(ids)
        say(out, f"{outcome}: the gate on {metric}, for {which}: {reason}.", COLOURS[outcome])
    report = Path(manifest.directory, "report.html")
    shown = report.relative_to(Path.cwd()) if report.is_relative_to(Path.cwd()) else report
    where = f" Report: {shown}" if report.exists() else ""
    verdict = f"{manifest.name} {manifest.status} in {manifest.seconds:.0f} s.{where}"
    say(out, verdict, f"bold {COLOURS[manifest.status]}")
