"""The run's status, from its builds, gates and stages."""

from collections.abc import Mapping, Sequence

from modelpress.results.manifest import BuildRecord, GateRecord, StageRecord, Status


def conclude(
    builds: Mapping[str, BuildRecord], gates: Sequence[GateRecord], stages: Sequence[StageRecord]
) -> Status:
    """Mark the builds that missed a gate, and give the run's status."""
    missed = {gate.build for gate in gates if gate.outcome == "missed"}
    for id, build in builds.items():
        if id in missed and build.verdict != "failed":
            build.verdict = "missed"
    if any(stage.error for stage in stages):
        return "failed"
    return "missed" if missed or any(build.misses for build in builds.values()) else "passed"
