"""Runs a plan's steps in order, from the cache where possible."""

import contextlib
import ctypes
import gc
import logging
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from modelpress.errors import InputError, describe
from modelpress.files.hashes import folder_digests
from modelpress.results.manifest import StageRecord
from modelpress.runner.caching.cache import NOTES, Artifact
from modelpress.runner.planning.plan import Step
from modelpress.runner.stages.context import Findings, Subplans
from modelpress.runner.stages.steps import Notes, StepRunner
from modelpress.sources.digests import digest

log = logging.getLogger(__name__)


@dataclass
class Execution:
    runner: StepRunner
    scratch: Path
    use_cache: bool
    wait_for_trackers: Callable[[], None] = lambda: None
    """Their background work would disturb a stage that measures time."""
    subplans_of: Callable[[Step, "Execution"], Subplans | None] = lambda *_: None
    records: list[StageRecord] = field(default_factory=list)
    findings: dict[str, Findings] = field(default_factory=dict)

    def run(self, steps: Sequence[Step]) -> None:
        """Run every step that can be. Only bad input or an interruption stops the others."""
        reporter = self.runner.reporter
        for step in steps:
            record = StageRecord(id=step.id, uses=step.stage.name)
            started = time.perf_counter()
            with reporter.working(step.id):
                self._attempt(step, record)
            record.seconds = round(time.perf_counter() - started, 3)
            if record.seconds > 1:  # Quicker stages leave too little to be worth the search.
                _release_memory()
            self.records.append(record)
            reporter.finished(record)

    def _attempt(self, step: Step, record: StageRecord) -> None:
        inputs = {id: self.runner.done[id] for id in step.inputs if id in self.runner.done}
        if step.inputs and not inputs:
            record.error = f"not run, because '{step.inputs[0]}' failed."
            return
        folder = self.scratch / step.id
        try:
            notes = self._fetch_or_perform(step, inputs, folder, record)
        except InputError as error:
            recipe = self.runner.plan.document.path
            raise InputError(f"{recipe}: stage '{step.id}': {error}") from error
        except (Exception, SystemExit) as error:
            log.debug("stage '%s' failed", step.id, exc_info=True)
            record.error = describe(error)
            shutil.rmtree(folder, ignore_errors=True)
        else:
            record.warnings += notes.warnings
            record.facts, record.curves = notes.facts, notes.curves
            record.error = "\n".join(notes.errors) or None
            self.findings[step.id] = notes.findings

    def _fetch_or_perform(
        self, step: Step, inputs: dict[str, Artifact], folder: Path, record: StageRecord
    ) -> Notes:
        runner, notes = self.runner, None
        keys, cache, caching = runner.keys, runner.cache, self.use_cache and step.cache
        if keys.must_import(step):
            # The graph that it captures now is in its key, and in those of the model's readers.
            notes = runner.perform(step, folder, None, None)
            keys.imported.append((digest(folder_digests(folder / "graph")), bool(notes.warnings)))
        key = keys.of(step, inputs) if caching else ""
        if caching and (found := cache.fetch(key, record.warnings.append)):
            record.cached, runner.done[step.id] = True, found
            shutil.rmtree(folder, ignore_errors=True)
            return notes or Notes.model_validate_json((found.folder / NOTES).read_bytes())
        if notes is None:
            if not step.stage.cacheable:
                self.wait_for_trackers()
            subplans = self.subplans_of(step, self) if step.stage.runs_stages else None
            with cache.checkpoints(key) if caching else contextlib.nullcontext() as checkpoints:
                notes = runner.perform(step, folder, checkpoints, subplans)
        keep = caching and not notes.errors  # A crash may not happen again.
        runner.done[step.id] = cache.store(folder, key, step.stage.name, keep)
        return notes


def _release_memory() -> None:
    """Graphs hold cycles, and glibc keeps freed memory, which the workers to come will need."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
