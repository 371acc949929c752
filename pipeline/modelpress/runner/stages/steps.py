"""Running one step: from its inputs on disk to its result on disk."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from modelpress.builds.build import Build, build_in
from modelpress.builds.kept_workers import KeptWorkers
from modelpress.builds.worker import Worker
from modelpress.builds.writing import complete_build, metadata_of
from modelpress.ir.storage import load_graph, save_graph
from modelpress.runner.caching.cache import NOTES, Artifact, Cache
from modelpress.runner.caching.keys import Keys
from modelpress.runner.planning.plan import Plan, Step
from modelpress.runner.planning.splits import DataSplit
from modelpress.runner.progress import Reporter
from modelpress.runner.stages.calling import call_stage
from modelpress.runner.stages.context import Context, Findings, Subplans
from modelpress.runner.stages.shared import SharedResults
from modelpress.sources.abstract_model import AbstractModel
from modelpress.sources.opening import replaced
from modelpress.sources.task_handler import task_of


class Notes(BaseModel):
    """What a stage told the user and measured."""

    warnings: list[str] = []
    facts: dict[str, Any] = {}
    curves: dict[str, list[tuple[int, float]]] = {}
    findings: Findings = Findings()

    @property
    def errors(self) -> list[str]:
        return [found.error for found in self.findings.builds.values() if found.error]


@dataclass
class StepRunner:
    """What all the steps of one run share."""

    plan: Plan
    model: AbstractModel
    splits: Mapping[str, DataSplit]
    keys: Keys
    cache: Cache
    reporter: Reporter
    done: dict[str, Artifact] = field(default_factory=dict)
    """The results of the steps that did not fail."""
    shared: SharedResults = field(default_factory=SharedResults)
    workers: KeptWorkers = field(default_factory=KeptWorkers)

    def perform(
        self, step: Step, folder: Path, checkpoints: Path | None, subplans: Subplans | None
    ) -> Notes:
        """Fill `folder` with the notes and any of `graph/`, `build/` and `simulation/`."""
        stage = step.stage
        context = Context(
            folder / ("build" if stage.gives == "build" else "files"),
            model=self.model if stage.reads_model else None,
            splits={name: self.splits[name].split for name in stage.splits if name in self.splits},
            store=self.cache.store_of(stage.name),
            checkpoints=checkpoints,
            subplans=subplans,
            shared=self.shared,
            progress=functools.partial(self.reporter.track, step.id),
            start_source=self._start_source,
            metadata=metadata_of(self.model) if stage.gives == "build" else {},
        )
        if not stage.reads_model:  # Its key does not cover the class names.
            context.task = task_of(replaced(self.model, labels=None))
        context.folder.mkdir(parents=True)
        taken = self._taken(step)
        result = call_stage(stage, taken, step.options, context)
        warnings = list(dict.fromkeys(context.warnings))
        notes = Notes(warnings=warnings, facts=context.facts, curves=context.curves)
        if stage.gives == "graph":
            save_graph(result, folder / "graph", in_parts=True)
        elif stage.gives == "build":
            complete_build(folder, result, taken, self.model, self.keys.weights)
        else:
            notes.findings = result.finite()
        (folder / NOTES).write_text(notes.model_dump_json(), encoding="utf-8")
        return notes

    def _taken(self, step: Step) -> Any:
        if step.stage.takes == "model":
            return self.model
        if step.stage.takes == "graph":
            return load_graph(self.done[step.inputs[0]].folder / "graph")
        builds = [self.build(id) for id in step.inputs if id in self.done]
        builds = [replace(build, workers=self.workers) for build in builds]
        self.workers.preload({build.id: build.start for build in builds})
        return builds

    def build(self, id: str) -> Build:
        (given,) = next(step.inputs for step in self.plan.steps if step.id == id)
        return build_in(self.done[id].folder, id, self.done[given].folder / "graph")

    def _start_source(self, threads: int | None) -> Worker:
        source = self.plan.model
        factory = "modelpress.builds.source_worker:ServedSource"
        arguments = source.declaration.name, source.options, threads, self.model.example
        return Worker("the source", factory, *arguments)
