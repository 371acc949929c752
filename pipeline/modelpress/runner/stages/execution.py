"""Runs a plan's steps: from the cache where possible, and some side by side."""

import contextlib
import dataclasses
import logging
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from modelpress.errors import InputError, describe
from modelpress.files.hashes import files_in, folder_digests
from modelpress.host.registry import implementation
from modelpress.memory import release_memory
from modelpress.results.manifest import StageRecord
from modelpress.runner.caching.cache import NOTES, Artifact
from modelpress.runner.planning.plan import Step
from modelpress.runner.progress import SilentReporter
from modelpress.runner.stages.context import Findings, Subplans
from modelpress.runner.stages.forks import Fork, has_room
from modelpress.runner.stages.shared import SharedResults
from modelpress.runner.stages.steps import Notes, StepRunner
from modelpress.sources.digests import digest

log = logging.getLogger(__name__)


@dataclass
class _Attempt:
    step: Step
    record: StageRecord
    folder: Path
    key: str = ""
    """Empty if the result is not to be cached."""
    fork: Fork[tuple[Notes, float]] | None = None


@dataclass
class Execution:
    runner: StepRunner
    scratch: Path
    use_cache: bool
    wait_for_trackers: Callable[[], None] = lambda: None
    """Their background work would disturb a stage that measures time."""
    subplans_of: Callable[[Step, "Execution"], Subplans | None] = lambda *_: None
    forks: bool = False
    """Whether targets may run side by side."""
    records: list[StageRecord] = field(default_factory=list)
    findings: dict[str, Findings] = field(default_factory=dict)
    _unreported: list[_Attempt] = field(default_factory=list)
    """In the plan's order, which the records keep."""

    def run(self, steps: Sequence[Step]) -> None:
        """Run every step that can be. Only bad input or an interruption stops the others."""
        workers = self.runner.workers
        try:
            for step, following in zip(steps, [*steps[1:], None], strict=False):
                self._collect(wait=not step.stage.runs_beside(step.options))
                workers.keeps = following is not None and following.stage.takes == "builds"
                self._start(step, following)
                is_last_use = step.stage.takes != "builds" or not (following and following.cache)
                if workers.keeps and is_last_use:  # The workers need the memory.
                    self.runner.shared = SharedResults()
                    release_memory()
                if not workers.keeps:
                    workers.close()
                self._collect(wait=following is None)
        finally:
            workers.close()
            for attempt in self._unreported:
                if attempt.fork:
                    attempt.fork.close()

    def _start(self, step: Step, following: Step | None) -> None:
        record = StageRecord(id=step.id, uses=step.stage.name)
        self._unreported.append(attempt := _Attempt(step, record, self.scratch / step.id))
        is_shared = following is not None and following.stage.runs_beside(following.options)
        with self._recording(attempt):
            self._fetch_or_perform(attempt, may_fork=self.forks and is_shared)
        if record.seconds > 1:  # Quicker stages leave too little to be worth the search.
            release_memory()

    def _collect(self, wait: bool) -> None:
        """Take the results of the forks that have ended, and report what is next in order."""
        for attempt in self._unreported:
            if attempt.fork and (wait or attempt.fork.is_done):
                fork, attempt.fork, seconds = attempt.fork, None, None
                with self._recording(attempt):
                    notes, seconds = fork.result()
                    self._store(attempt, notes)
                attempt.record.seconds = round(seconds or attempt.record.seconds, 3)
        while self._unreported and self._unreported[0].fork is None:
            self.records.append(self._unreported.pop(0).record)
            self.runner.reporter.finished(self.records[-1])

    @contextlib.contextmanager
    def _recording(self, attempt: _Attempt) -> Iterator[None]:
        step, started = attempt.step, time.perf_counter()
        try:
            with self.runner.reporter.working(step.id):
                yield
        except InputError as error:
            recipe = self.runner.plan.document.path
            raise InputError(f"{recipe}: stage '{step.id}': {error}") from error
        except (Exception, SystemExit) as error:
            log.debug("stage '%s' failed", step.id, exc_info=True)
            attempt.record.error = describe(error)
            shutil.rmtree(attempt.folder, ignore_errors=True)
        attempt.record.seconds = round(time.perf_counter() - started, 3)

    def _fetch_or_perform(self, attempt: _Attempt, may_fork: bool) -> None:
        runner, step, folder, notes = self.runner, attempt.step, attempt.folder, None
        inputs = {id: runner.done[id] for id in step.inputs if id in runner.done}
        if step.inputs and not inputs:
            attempt.record.error = f"not run, because '{step.inputs[0]}' failed."
            return
        keys, cache = runner.keys, runner.cache
        if keys.must_import(step):
            # The graph that it captures now is in its key, and in those of the model's readers.
            notes = runner.perform(step, folder, None, None)
            keys.imported.append((digest(folder_digests(folder / "graph")), bool(notes.warnings)))
        key = attempt.key = keys.of(step, inputs) if self.use_cache and step.cache else ""
        if key and (found := cache.fetch(key, attempt.record.warnings.append)):
            attempt.record.cached, runner.done[step.id] = True, found
            shutil.rmtree(folder, ignore_errors=True)
            notes = notes or Notes.model_validate_json((found.folder / NOTES).read_bytes())
            self._note(attempt, notes)
        elif may_fork and self._suits_a_fork(step, inputs):
            implementation(step.stage.run)  # Imported once, for all forks.
            quiet = dataclasses.replace(runner, reporter=SilentReporter())
            attempt.fork = Fork(lambda: _timed(lambda: self._perform(quiet, attempt)))
        else:
            self._store(attempt, notes or self._perform(runner, attempt))

    def _suits_a_fork(self, step: Step, inputs: dict[str, Artifact]) -> bool:
        if not step.stage.runs_beside(step.options):
            return False
        size = sum(file.stat().st_size for x in inputs.values() for file in files_in(x.folder))
        return has_room(sum(attempt.fork is not None for attempt in self._unreported), size)

    def _perform(self, runner: StepRunner, attempt: _Attempt) -> Notes:
        step, key = attempt.step, attempt.key
        if not step.stage.cacheable:
            self.wait_for_trackers()
        subplans = self.subplans_of(step, self) if step.stage.runs_stages else None
        with runner.cache.checkpoints(key) if key else contextlib.nullcontext() as checkpoints:
            return runner.perform(step, attempt.folder, checkpoints, subplans)

    def _store(self, attempt: _Attempt, notes: Notes) -> None:
        step, keep = attempt.step, bool(attempt.key) and not notes.errors  # A crash may not recur.
        stored = self.runner.cache.store(attempt.folder, attempt.key, step.stage.name, keep)
        self.runner.done[step.id] = stored
        self._note(attempt, notes)

    def _note(self, attempt: _Attempt, notes: Notes) -> None:
        record = attempt.record
        record.warnings += notes.warnings
        record.facts, record.curves = notes.facts, notes.curves
        record.error = "\n".join(notes.errors) or None
        self.findings[record.id] = notes.findings


def _timed(perform: Callable[[], Notes]) -> tuple[Notes, float]:
    started = time.perf_counter()
    return perform(), time.perf_counter() - started
