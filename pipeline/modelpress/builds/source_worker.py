"""The source model in a worker, to be timed beside the builds."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from modelpress.builds.timing import repeated, time_calls
from modelpress.ir.types import Array
from modelpress.sources.generation import SourceRunner
from modelpress.sources.model_options import ModelOptions
from modelpress.sources.opening import open_model
from modelpress.sources.task_handler import task_of


class ServedSource:
    def __init__(
        self,
        source: str,
        options: ModelOptions,
        threads: int | None,
        example: Sequence[Array] | None = None,
    ) -> None:
        """`example` is the one that the run has, perhaps from its data."""
        data = None if example is None else lambda model: example
        self._model = open_model(source, options, data)
        if threads is not None:
            self._model.set_threads(threads)

    @torch.no_grad()
    def time(self, inputs: Sequence[Array], seconds: float) -> list[float]:
        return time_calls(self._model.timed_call(inputs), seconds)

    def time_task(self, raw: Any, seconds: float) -> list[Mapping[str, float]]:
        task, runner = task_of(self._model), SourceRunner(self._model)
        return repeated(lambda: task.timings(runner, raw), seconds)
