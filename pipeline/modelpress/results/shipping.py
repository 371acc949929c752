"""Whether a build may be shipped, going by the run that made it."""

from pathlib import Path

from modelpress.errors import InputError
from modelpress.host.metric_catalog import validating_stages
from modelpress.results.manifest import FILE, Manifest
from modelpress.serving.build_info import BuildInfo


def check_verdict(build: Path, force: bool) -> list[str]:
    """Raise `InputError` for a build that missed or failed, or may have. Returns any warnings."""
    verdicts, reasons = {BuildInfo.read(build).verdict} - {None}, []
    folder = build.resolve()
    if manifest := _run_of(folder):
        record = manifest.builds[folder.name]
        missed = [g for g in manifest.gates if (g.build, g.outcome) == (folder.name, "missed")]
        verdicts.add(record.verdict)
        reasons = [*record.misses, *(f"{gate.metric}: {gate.reason}" for gate in missed)]
    if bad := verdicts & {"missed", "failed"}:
        why = f" ({'; '.join(reason.rstrip('.') for reason in reasons)})" if reasons else ""
        fault, way_out = f"{build} {bad.pop()} its checks{why}.", "Use a build that passed"
    elif not verdicts:
        fault = f"nothing says whether {build} passed its checks: an earlier release wrote it."
        way_out = f"Name it in its run's folder, beside the {FILE}"
    elif "passed" not in verdicts:
        return [f"{build} was never checked against its source. Add {validating_stages()}."]
    else:
        return []
    if force:
        return [fault]
    raise InputError(f"{fault} {way_out}, or give --force.")


def _run_of(folder: Path) -> Manifest | None:
    try:
        manifest = Manifest.read(folder.parent)
    except InputError:  # The build was copied away, or the file is another program's.
        return None
    return manifest if folder.name in manifest.builds else None
