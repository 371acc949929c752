"""Letting a stage run stages of its own, as `search` does."""

import dataclasses
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from modelpress.runner.caching.cache import Cache
from modelpress.runner.caching.keys import Keys
from modelpress.runner.planning.plan import Plan, Step, plan_of
from modelpress.runner.planning.plan_to_recipe import recipe_text
from modelpress.runner.planning.splits import DataSplit, draw_splits, open_planned_model
from modelpress.runner.progress import SilentReporter
from modelpress.runner.stages.context import Outcome
from modelpress.runner.stages.execution import Execution
from modelpress.runner.stages.records import build_records
from modelpress.runner.stages.steps import StepRunner
from modelpress.sources.abstract_model import AbstractModel

Opened: TypeAlias = tuple[AbstractModel, Mapping[str, DataSplit]]


class SubplansOfStep:
    """The host's `Subplans`. Unpickled in another process, it opens the model and data again."""

    def __init__(self, step: Step, execution: Execution) -> None:
        runner = execution.runner
        self.document = runner.plan.document
        self.working_directory = Path.cwd()
        self.lineage = _lineage(step, runner.plan.steps)
        self.graph_id, self.graph = step.inputs[0], runner.done[step.inputs[0]]
        self.imported = runner.keys.imported
        self.scratch = execution.scratch
        # Even in a run without the cache, trials share what they have in common.
        self.cache = runner.cache if execution.use_cache else Cache(execution.scratch)
        self.opened: Opened | None = runner.model, runner.splits
        self.keys: Keys | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"opened": None, "keys": None}

    def run(self, stages: Sequence[Mapping[str, Any]]) -> Outcome:
        model, splits = self._open()
        plan = self._plan(stages)
        splits = {**splits, "evaluation": splits["tuning"]}
        self.keys = self.keys or Keys(plan, model, splits)
        self.keys.imported = self.imported
        runner = StepRunner(plan, model, splits, self.keys, self.cache, SilentReporter())
        runner.done[self.graph_id] = self.graph
        execution = Execution(runner, Path(tempfile.mkdtemp(dir=self.scratch)), use_cache=True)
        execution.run(plan.steps[len(self.lineage) :])
        records = build_records(execution)
        return Outcome(
            builds={id: runner.build(id) for id in records},
            metrics={id: record.metrics for id, record in records.items()},
            problems=[f"{r.id}: {r.error}" for r in execution.records if r.error]
            + [f"{id}: {miss}" for id, record in records.items() for miss in record.misses],
            cached=[record.id for record in execution.records if record.cached],
        )

    def recipe(self, stages: Sequence[Mapping[str, Any]]) -> str:
        _, splits = self._open()
        return recipe_text(self._plan(stages), splits)

    def _plan(self, stages: Sequence[Mapping[str, Any]]) -> Plan:
        recipe = self.document.data
        data = {key: recipe[key] for key in ("name", "model", "data")}
        data["stages"] = [*(recipe["stages"][position] for position in self.lineage), *stages]
        return plan_of(dataclasses.replace(self.document, data=data, lines={}, overridden={}))

    def _open(self) -> Opened:
        if self.opened is None:
            os.chdir(self.working_directory)
            plan = plan_of(self.document)
            model = open_planned_model(plan)
            self.opened = model, draw_splits(plan, model, SilentReporter().warn)
        return self.opened


def _lineage(step: Step, steps: Sequence[Step]) -> list[int]:
    """The positions of the stages that lead to the step's graph."""
    if not step.inputs:
        return []
    position = [other.id for other in steps].index(step.inputs[0])
    return [*_lineage(steps[position], steps), position]
