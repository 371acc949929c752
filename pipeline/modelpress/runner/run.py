"""One run of one recipe, from its plan to its manifest."""

import logging
import os
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from modelpress.errors import describe
from modelpress.memory import present_objects_kept
from modelpress.recipe.overrides import Overrides
from modelpress.reports.writing import append_step_summary, write_reports
from modelpress.results.manifest import Manifest, StageRecord
from modelpress.results.run_folders import move_latest, new_run_id, write_run_folder
from modelpress.runner.caching.cache import Cache
from modelpress.runner.caching.keys import Keys
from modelpress.runner.planning.plan import Plan, make_plan
from modelpress.runner.planning.splits import draw_splits, open_planned_model
from modelpress.runner.progress import Reporter
from modelpress.runner.stages.execution import Execution
from modelpress.runner.stages.records import manifest_of
from modelpress.runner.stages.steps import StepRunner
from modelpress.runner.stages.subplans import SubplansOfStep
from modelpress.runner.trackers import Trackers

log = logging.getLogger(__name__)


def run(
    recipe: str | os.PathLike[str],
    *,
    overrides: Overrides | None = None,
    artifacts: str | os.PathLike[str] = "artifacts",
    cache: bool = True,
) -> dict[str, Any]:
    """Do what `deploy run` does, and return the manifest. Bad input raises `InputError`."""
    return run_plan(make_plan(recipe, overrides), Path(artifacts), cache).model_dump(mode="json")


def run_plan(plan: Plan, artifacts: Path, use_cache: bool) -> Manifest:
    clock, started = time.perf_counter(), datetime.now(UTC)
    artifacts, run_id = artifacts.expanduser().resolve(), new_run_id(started)
    reporter, cache = Reporter(), Cache(artifacts)
    with reporter.working("opening the model and the data"):
        runner = _open(plan, cache, reporter)
    directory = artifacts / plan.name / run_id
    trackers = Trackers(artifacts, plan.name, reporter.warn)
    with cache.in_use() as scratch, present_objects_kept():
        try:
            trackers.start(run_id)
            execution = Execution(
                runner, scratch, use_cache, trackers.wait, SubplansOfStep, forks=True
            )
            execution.run(plan.steps)
            manifest = manifest_of(execution, trackers.baseline(), directory, started)
            manifest.seconds = round(time.perf_counter() - clock, 3)
            with reporter.working("writing the results"):
                _publish(manifest, execution, trackers)
        except BaseException as error:
            trackers.abort(isinstance(error, KeyboardInterrupt), describe(error))
            raise
    reporter.notify("run_finished", manifest=manifest.model_dump(mode="json"))
    return manifest


def _open(plan: Plan, cache: Cache, reporter: Reporter) -> StepRunner:
    """Load the model and list the samples, so that bad ones are found before any work."""
    part = "model"
    try:
        model = open_planned_model(plan)
        for note in model.notes:
            reporter.warn(note)
        part = "data"
        splits = draw_splits(plan, model, reporter.warn)
        return StepRunner(plan, model, splits, Keys(plan, model, splits), cache, reporter)
    except (Exception, SystemExit) as error:  # The user's code may raise anything.
        log.debug("cannot open the %s", part, exc_info=True)
        if str(error).startswith(str(plan.document.path)):
            raise
        raise plan.document.error((part,), describe(error)) from error


def _publish(manifest: Manifest, execution: Execution, trackers: Trackers) -> None:
    """`latest` moves last, so that a kill at any point leaves it on a run that is whole."""
    directory, reporter = Path(manifest.directory), execution.runner.reporter
    try:
        builds = {id: execution.runner.build(id).folder for id in manifest.builds}
        write_run_folder(manifest, builds, write_reports)
        manifest.warnings = reporter.warnings  # The same list: trackers may still add to it.
        trackers.finish(manifest)
        for record in manifest.stages[len(execution.records) :]:
            reporter.finished(record)
        if manifest.status == "passed":
            move_latest(directory)
    except OSError as error:
        cause = (
            f"cannot write the results to {directory} ({describe(error):.300}). Make room, as with "
            "`deploy cache --max-gb N`, and run again: finished stages are kept."
        )
        manifest.status = "failed"
        manifest.stages.append(StageRecord(id="(results)", uses="", error=cause))
        reporter.finished(manifest.stages[-1])
        trackers.abort(False, cause)
    append_step_summary(manifest, reporter.warn)
