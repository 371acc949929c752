"""From what the steps left to each build's record and the run's status."""

from collections.abc import Callable, Mapping, Sequence

from modelpress.files.hashes import files_in
from modelpress.results.manifest import BuildRecord, GateRecord, StageRecord, Status
from modelpress.runner.stages.execution import Execution
from modelpress.serving.build_info import BuildInfo


def build_records(execution: Execution, warn: Callable[[str], None]) -> dict[str, BuildRecord]:
    """Each build with all that was measured of it, judged by validation but not yet by gates."""
    records = {}
    for step in execution.bench.plan.steps:
        if step.stage.gives != "build" or step.id not in execution.done:
            continue
        folder = execution.done[step.id].folder / "build"
        info, files = BuildInfo.read(folder), files_in(folder)
        record = records[step.id] = BuildRecord(
            target=info.target,
            precision=info.precision,
            files=[f"{step.id}/{file.relative_to(folder).as_posix()}" for file in files],
            metrics={
                "size_mb": sum(file.stat().st_size for file in files) / 1e6,
                "macs": sum(layer.macs for layer in info.layers),
            },
        )
        failed = False
        for id, findings in execution.findings.items():
            if (found := findings.builds.get(step.id)) is not None:
                if again := sorted(record.metrics.keys() & found.metrics.keys()):
                    warn(f"stage '{id}' measures {', '.join(again)} again, and its figures stand.")
                record.metrics |= found.metrics
                record.standard_errors |= found.standard_errors
                record.layers |= found.layers
                record.misses += found.misses
                failed |= found.error is not None
        if failed or record.misses:
            record.verdict = "failed" if failed else "missed"
        elif "max_error" in record.metrics:
            record.verdict = "passed"
    if unchecked := [id for id, record in records.items() if record.verdict == "unchecked"]:
        warn(f"nothing validated {', '.join(unchecked)}. End the stages with `uses: validate`.")
    return records


def conclude(
    builds: Mapping[str, BuildRecord], gates: Sequence[GateRecord], stages: Sequence[StageRecord]
) -> Status:
    """Mark the builds that missed a gate, and give the run's status."""
    missed = [gate for gate in gates if gate.outcome == "missed"]
    for gate in missed:
        if (
            gate.build is not None
            and gate.build in builds
            and builds[gate.build].verdict != "failed"
        ):
            builds[gate.build].verdict = "missed"
    if any(stage.error for stage in stages):
        return "failed"
    return "missed" if missed or any(build.misses for build in builds.values()) else "passed"
