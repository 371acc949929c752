"""From what the steps left to each build's record and the run's manifest."""

from datetime import datetime
from pathlib import Path

from modelpress.files.hashes import files_in
from modelpress.host.metric_catalog import MACS, SIZE, installed_metrics, validating_stages
from modelpress.host.metrics import drop_of
from modelpress.results.examples.records import Examples
from modelpress.results.gates import judge, undecided
from modelpress.results.manifest import Baseline, BuildRecord, Manifest, SourceRecord, SplitRecord
from modelpress.results.verdicts import conclude
from modelpress.runner.environment import environment_of
from modelpress.runner.stages.execution import Execution
from modelpress.serving.build_info import BuildInfo


def manifest_of(
    execution: Execution, baseline: Baseline | None, directory: Path, started: datetime
) -> Manifest:
    runner, keys = execution.runner, execution.runner.keys
    environment = environment_of(runner.plan)
    builds = build_records(execution)
    metrics = {id: build.metrics for id, build in builds.items()}
    gates = judge(runner.plan.gates, metrics, baseline, environment.cpu)
    if evaluation := runner.splits.get("evaluation"):
        for warning in undecided(runner.plan.gates, builds, len(evaluation.split)):
            runner.reporter.warn(warning)
    source = _source_metrics(execution)
    figures = [source, *metrics.values(), *(baseline.builds.values() if baseline else ())]
    names = [*(name for some in figures for name in some), *(gate.metric for gate in gates)]
    used = {name.partition("/")[0] for name in names}
    return Manifest(
        status=conclude(builds, gates, execution.records),
        directory=str(directory),
        name=runner.plan.name,
        run_id=directory.name,
        started=started.isoformat(timespec="seconds"),
        seconds=0.0,
        recipe=runner.plan.document.data,
        source=SourceRecord(metrics=source, weights=keys.weights),
        data={
            name: SplitRecord(samples=len(drawn.split), digest=keys.samples[name])
            for name, drawn in runner.splits.items()
        },
        builds=builds,
        stages=execution.records,
        gates=gates,
        warnings=runner.reporter.warnings,
        environment=environment,
        baseline=baseline,
        metrics={name: metric for name, metric in installed_metrics().items() if name in used},
        examples=_examples(execution),
    )


def _examples(execution: Execution) -> Examples:
    """For each build, those of the last stage that found any."""
    latest = {id: x.examples for x in execution.findings.values() for id in x.examples.builds}
    examples = Examples()
    for id, found in latest.items():
        for sample, example in found.of(id):
            examples.add(id, sample, example)
    return examples


def _source_metrics(execution: Execution) -> dict[str, float]:
    return {k: v for found in execution.findings.values() for k, v in found.source.items()}


def build_records(execution: Execution) -> dict[str, BuildRecord]:
    """Each build with all that was measured of it, judged by validation but not yet by gates."""
    records, catalog, source = {}, installed_metrics(), _source_metrics(execution)
    runner, warn = execution.runner, execution.runner.reporter.warn
    for step in runner.plan.steps:
        if step.stage.gives != "build" or step.id not in runner.done:
            continue
        folder = runner.done[step.id].folder / "build"
        info, files = BuildInfo.read(folder), files_in(folder)
        record = records[step.id] = BuildRecord(
            target=info.target,
            precision=info.precision,
            oldest_runtime=info.oldest_runtime,
            files=[f"{step.id}/{file.relative_to(folder).as_posix()}" for file in files],
            metrics={
                SIZE.name: sum(file.stat().st_size for file in files) / 1e6,
                MACS.name: sum(layer.macs for layer in info.layers),
            },
        )
        failed = False
        for id, findings in execution.findings.items():
            if (found := findings.builds.get(step.id)) is not None:
                if again := sorted(record.metrics.keys() & found.metrics.keys()):
                    warn(f"stage '{id}' measures {', '.join(again)} again, and its figures stand.")
                if record.route and found.route and found.route != record.route:
                    warn(
                        f"stage '{id}' ran '{step.id}' on {found.route}. An earlier stage, which "
                        f"may be cached, ran it on {record.route}."
                    )
                record.route = found.route or record.route
                record.metrics |= found.metrics
                record.standard_errors |= found.standard_errors
                record.class_drops = found.class_drops or record.class_drops
                record.layers |= found.layers
                record.misses += found.misses
                failed |= found.error is not None
        for name, value in list(record.metrics.items()):
            if name in source and name in catalog and (metric := catalog[name]).needs_labels:
                drop = metric.worsening(source[name], value)
                record.metrics.setdefault(drop_of(metric).name, drop)
        if failed or record.misses:
            record.verdict = "failed" if failed else "missed"
        elif catalog.show_validation(record.metrics):
            record.verdict = "passed"
    if unchecked := ", ".join(id for id in records if records[id].verdict == "unchecked"):
        warn(f"nothing validated {unchecked}. End the stages with {validating_stages()}.")
    return records
