"""What every report says about a run, before it is put into any markup."""

from dataclasses import dataclass

from modelpress.host.metric_catalog import MetricCatalog
from modelpress.reports.metric_formats import Trend, change, figure, number
from modelpress.results.manifest import Manifest


@dataclass(frozen=True)
class Note:
    subject: str
    text: str


@dataclass(frozen=True)
class Change:
    before: str
    after: str
    difference: str = ""
    trend: Trend = ""


def headline(manifest: Manifest) -> str:
    """Such as `7 builds; 1 gate missed`."""
    gates = [gate.outcome for gate in manifest.gates]
    counts = (
        (sum(stage.error is not None for stage in manifest.stages), "stage", "failed"),
        (sum(bool(x.misses) for x in manifest.builds.values()), "build", "missed validation"),
        (gates.count("missed"), "gate", "missed"),
        (gates.count("passed"), "gate", "passed"),
        (gates.count("skipped"), "gate", "skipped"),
    )
    parts = [f"{_counted(count, noun)} {verb}" for count, noun, verb in counts if count]
    return "; ".join([_counted(len(manifest.builds), "build"), *parts])


def source_line(manifest: Manifest) -> str:
    """Such as `Source: Top-1 80.00% of 900; 20.0 ms on Some CPU`."""
    catalog, metrics, parts = manifest.catalog(), manifest.source.metrics, []
    accuracies = [x for x in catalog.foremost("quality") if catalog[x].needs_labels]
    if (name := next((x for x in accuracies if x in metrics), None)) is not None:
        count = f" of {split.samples}" if (split := manifest.data.get("evaluation")) else ""
        parts.append(f"{catalog.title(name)} {figure(catalog[name], metrics[name])}{count}")
    if (name := next((x for x in catalog.foremost("time") if x in metrics), None)) is not None:
        parts.append(f"{figure(catalog[name], metrics[name])} on {manifest.environment.cpu}")
    return f"Source: {'; '.join(parts)}" if parts else ""


def problems(manifest: Manifest) -> list[Note]:
    notes = [Note(f"Stage {x.id}", x.error) for x in manifest.stages if x.error is not None]
    for build_id, build in manifest.builds.items():
        notes += [Note(f"Build {build_id}", miss) for miss in build.misses]
    for gate in manifest.gates:
        if gate.outcome == "missed":
            where = f" on {gate.build}" if gate.build else ""
            notes.append(Note(f"Gate {gate.metric}{where}", gate.reason))
    return notes


def warnings(manifest: Manifest) -> list[Note]:
    of_stages = [Note(f"Stage {x.id}", text) for x in manifest.stages for text in x.warnings]
    return [Note("Run", text) for text in manifest.warnings] + of_stages


def facts(manifest: Manifest) -> list[Note]:
    """What stages found out or decided, where that can be said in a line."""
    notes = [Note(f"{id}: route", x.route) for id, x in manifest.builds.items() if x.route]
    for stage in manifest.stages:
        for title, items in stage.listed_facts().items():
            words = (number(x) if isinstance(x, float) else str(x) for x in items)
            notes.append(Note(f"{stage.id}: {title}", ", ".join(words) or "none"))
    return notes


def metric_changes(
    catalog: MetricCatalog, before: dict[str, float], after: dict[str, float], like_cpus: bool
) -> dict[str, Change]:
    """Latency drifts between runs, so only speed-up is judged, and only between like CPUs."""
    changes = {}
    for name in catalog.in_order({*before, *after}):
        metric = catalog[name]
        figures = figure(metric, before.get(name)), figure(metric, after.get(name))
        if name not in before or name not in after or (metric.is_timed and not like_cpus):
            changes[name] = Change(*figures)
            continue
        difference, trend = change(metric, before[name], after[name])
        changes[name] = Change(*figures, difference, "" if metric.kind == "time" else trend)
    return changes


def baseline_changes(manifest: Manifest) -> tuple[list[str], dict[str, dict[str, Change]]]:
    """The metrics that can be set against the baseline's, and their changes by build."""
    if manifest.baseline is None:
        return [], {}
    like_cpus, catalog = manifest.baseline.cpu == manifest.environment.cpu, manifest.catalog()
    earlier = manifest.baseline.builds
    builds = {
        build_id: metric_changes(catalog, earlier[build_id], build.metrics, like_cpus)
        for build_id, build in manifest.builds.items()
        if build_id in earlier
    }
    names = {name for changes in builds.values() for name, x in changes.items() if x.difference}
    return catalog.in_order(name for name in names if catalog[name].kind != "time"), builds


def baseline_caveats(manifest: Manifest) -> list[str]:
    if (baseline := manifest.baseline) is None:
        return []
    caveats = []
    if baseline.cpu != manifest.environment.cpu:
        caveats.append(f"Speed is not compared: the baseline ran on another CPU, {baseline.cpu}.")
    if new := [build_id for build_id in manifest.builds if build_id not in baseline.builds]:
        caveats.append(f"New in this run: {', '.join(new)}.")
    if gone := [build_id for build_id in baseline.builds if build_id not in manifest.builds]:
        caveats.append(f"Only in the baseline: {', '.join(gone)}.")
    return caveats


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
