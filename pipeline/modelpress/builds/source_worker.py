"""The eager source in a worker, to be timed beside the builds."""

from collections.abc import Sequence

import torch

from modelpress.builds.timing import time_calls
from modelpress.ir.types import Array
from modelpress.sources.model_options import ModelOptions
from modelpress.sources.opening import open_model


class ServedSource:
    def __init__(self, source: str, options: ModelOptions, threads: int | None) -> None:
        if threads is not None:
            torch.set_num_threads(threads)
        self._module = open_model(source, options).module

    def time(self, inputs: Sequence[Array], seconds: float) -> list[float]:
        tensors = [torch.tensor(array) for array in inputs]
        with torch.no_grad():
            return time_calls(lambda: self._module(*tensors), seconds)
