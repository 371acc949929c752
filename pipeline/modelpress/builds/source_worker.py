"""The source model in a worker, to be timed beside the builds."""

from collections.abc import Sequence

import torch

from modelpress.builds.timing import time_calls
from modelpress.ir.types import Array
from modelpress.sources.model_options import ModelOptions
from modelpress.sources.opening import open_model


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
