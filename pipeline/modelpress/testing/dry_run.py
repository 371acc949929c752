"""A recipe around one stage, taken a step at a time through the runner's own code."""

import dataclasses
import pickle
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from modelpress.builds.worker import Worker
from modelpress.errors import InputError, describe
from modelpress.ops.trait import UnsupportedOp
from modelpress.recipe.reading import Document
from modelpress.runner.caching.cache import Cache
from modelpress.runner.caching.keys import Keys
from modelpress.runner.planning.plan import Step, plan_of
from modelpress.runner.planning.splits import draw_splits
from modelpress.runner.progress import SilentReporter
from modelpress.runner.stages.execution import Execution
from modelpress.runner.stages.steps import Notes, StepRunner
from modelpress.runner.stages.subplans import SubplansOfStep
from modelpress.sources.abstract_model import AbstractModel
from modelpress.sources.model import Model

Entry = str | Mapping[str, Any]

SPLITS = {"calibration": 40, "tuning": 8, "train": 24}
SAMPLES = 80
PICKLE = "source.pickle"


class DryRun(StepRunner):
    taken: Any = None
    """What the latest stage was given. The host hands over a copy that shares its arrays."""

    def __init__(self, model: AbstractModel, stages: Sequence[Entry], folder: Path) -> None:
        self.folder = folder
        source = {
            "uses": "python",
            "factory": f"{__name__}:unpickled",
            "args": {"path": str(folder / PICKLE)},
            "inputs": [spec.model_dump(mode="json") for spec in model.inputs],
            "dims": dict(model.dims),
        }
        samples = folder / "samples.npz"
        samples.touch()
        data = {"uses": "arrays", "path": str(samples), **SPLITS}
        recipe = {"name": "conformance", "model": source, "data": data, "stages": list(stages)}
        # Paths in options start at the working directory, as they do in `run_stage`.
        plan = plan_of(Document(Path("conformance"), recipe))
        # A stage that does without samples is also checked on a model that has no batch axis.
        if any(step.stage.splits and step.stage.name != "validate" for step in plan.steps):
            _write_samples(model, samples)
        else:
            plan = dataclasses.replace(plan, data=None)
        reporter = SilentReporter()
        splits = draw_splits(plan, model, reporter.warn)
        super().__init__(plan, model, splits, Keys(plan, model, splits), Cache(folder), reporter)

    def run(self, step: Step, name: str) -> Notes:
        """Run a step into the folder `name`, where later steps then find its result."""
        checkpoints = self.folder / f"{name}-checkpoints"
        checkpoints.mkdir()
        subplans = self._subplans(step, name) if step.stage.runs_stages else None
        try:
            notes = self.perform(step, self.folder / name, checkpoints, subplans)
        except (InputError, UnsupportedOp):
            raise
        except Exception as error:
            raise AssertionError(
                f"'{step.id}' fails, or gives what the host cannot store: {describe(error)}"
            ) from error
        self.find_in(step, self.folder / name)
        return notes

    def find_in(self, step: Step, folder: Path) -> None:
        self.done[step.id] = self.cache.store(folder, "", step.stage.name, keep=False)

    def _subplans(self, step: Step, name: str) -> SubplansOfStep:
        scratch = self.folder / f"{name}-trials"
        scratch.mkdir()
        self._pickle_source()
        return SubplansOfStep(step, Execution(self, scratch, use_cache=False))

    def _taken(self, step: Step) -> Any:
        self.taken = super()._taken(step)
        return self.taken

    def _start_source(self, threads: int | None) -> Worker:
        self._pickle_source()
        return super()._start_source(threads)

    def _pickle_source(self) -> None:
        """Only when it is needed, since not every module can be pickled."""
        if not isinstance(self.model, Model):
            raise InputError(
                "the test kit can open only a PyTorch module in another process. Check this stage "
                "on a Model."
            )
        (self.folder / PICKLE).write_bytes(pickle.dumps(self.model.module))


def unpickled(path: str) -> Any:
    """The source in a worker, for a stage that times it."""
    return pickle.loads(Path(path).read_bytes())


def _write_samples(model: AbstractModel, path: Path) -> None:
    """Random inputs, labelled with the source's top class if it scores classes."""
    batches = [model.random_inputs(seed) for seed in range(100, 100 + SAMPLES)]
    arrays: dict[str, Any] = {
        spec.name: np.stack([batch[index][0] for batch in batches])
        for index, spec in enumerate(model.inputs)
    }
    scores = [model.run(batch)[0] for batch in batches]
    if scores[0].ndim == 2 and scores[0].shape[1] > 1 and scores[0].dtype.kind == "f":
        arrays["labels"] = np.array([batch[0].argmax() for batch in scores])
    np.savez(path, **arrays)
