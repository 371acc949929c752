"""Running one step: from its inputs on disk to its result on disk."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from modelpress.builds.build import Build
from modelpress.builds.worker import Worker
from modelpress.builds.writing import write_info
from modelpress.ir.storage import load_graph, save_graph
from modelpress.runner.caching.cache import NOTES, Artifact, Cache
from modelpress.runner.planning.plan import Plan, Step
from modelpress.runner.planning.splits import DataSplit
from modelpress.runner.progress import Reporter
from modelpress.runner.stages.calling import call_stage
from modelpress.runner.stages.context import Context, Findings, Subplans
from modelpress.sources.abstract_model import AbstractModel
from modelpress.sources.opening import replaced
from modelpress.sources.task_handler import task_of


class Notes(BaseModel):
    """What a stage told the user and measured."""

    warnings: list[str] = []
    facts: dict[str, Any] = {}
    curves: dict[str, list[tuple[int, float]]] = {}
    findings: Findings = Findings()

    @classmethod
    def read(cls, artifact: Artifact) -> "Notes":
        return cls.model_validate_json((artifact.folder / NOTES).read_bytes())

    @property
    def errors(self) -> list[str]:
        return [found.error for found in self.findings.builds.values() if found.error]


@dataclass
class StepRunner:
    """What all the steps of one run share."""

    plan: Plan
    model: AbstractModel
    splits: Mapping[str, DataSplit]
    cache: Cache
    reporter: Reporter
    weights: str
    """The hash of the source's weights."""

    def perform(
        self,
        step: Step,
        done: Mapping[str, Artifact],
        folder: Path,
        checkpoints: Path | None,
        subplans: Subplans | None,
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
            progress=functools.partial(self.reporter.track, step.id),
            start_source=self._start_source,
        )
        if not stage.reads_model:  # Its key does not cover the class names.
            context.task = task_of(replaced(self.model, labels=None))
        context.folder.mkdir(parents=True)
        taken = self._taken(step, done)
        result = call_stage(stage, taken, step.options, context)
        warnings = list(dict.fromkeys(context.warnings))
        notes = Notes(warnings=warnings, facts=context.facts, curves=context.curves)
        if stage.gives == "graph":
            save_graph(result, folder / "graph")
        elif stage.gives == "build":
            write_info(context.folder, result, result.origin or taken, self.model, self.weights)
            if result.origin is not None:
                save_graph(result.origin, folder / "graph")
            if result.graph is not None:
                save_graph(result.graph, folder / "simulation")
        else:
            notes.findings = result.finite()
        (folder / NOTES).write_text(notes.model_dump_json(), encoding="utf-8")
        return notes

    def _taken(self, step: Step, done: Mapping[str, Artifact]) -> Any:
        if step.stage.takes == "model":
            return self.model
        if step.stage.takes == "graph":
            return load_graph(done[step.inputs[0]].folder / "graph")
        return [self.build(id, done) for id in step.inputs if id in done]

    def build(self, id: str, done: Mapping[str, Artifact]) -> Build:
        (given,) = next(step.inputs for step in self.plan.steps if step.id == id)
        folder = done[id].folder
        graph = folder / "graph" if (folder / "graph").exists() else done[given].folder / "graph"
        simulation = folder / "simulation" if (folder / "simulation").exists() else graph
        return Build(id, folder / "build", graph, simulation)

    def _start_source(self, threads: int | None) -> Worker:
        source = self.plan.model
        factory = "modelpress.builds.source_worker:ServedSource"
        return Worker("the source", factory, source.declaration.name, source.options, threads)
