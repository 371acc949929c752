"""Inputs for testing a stage: a model from a module, samples from arrays, a graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from modelpress.ir.graph import Graph
from modelpress.ir.types import Array
from modelpress.runner.stages.standalone import run_stage
from modelpress.sources.abstract_model import AbstractModel
from modelpress.sources.model import Model
from modelpress.sources.model_options import ModelOptions
from modelpress.sources.opening import complete
from modelpress.sources.samples import Batch, Samples, Split


def model_of(module: Any, inputs: Sequence[Any], dims: dict[str, int] | None = None) -> Model:
    """Describe a module. Each input is an example tensor, or is written as in `model.inputs`."""
    entries = [
        {"shape": list(item.shape), "dtype": np.asarray(item).dtype.name}
        if hasattr(item, "dtype")
        else item
        for item in inputs
    ]
    specs = ModelOptions.model_validate({"inputs": entries}).inputs
    return complete(Model(module, specs or ()), dims or {})


def split_of(*inputs: Array, labels: Array | None = None, fixed_batch: int | None = 1) -> Split:
    """Samples from one array per input, with the samples along the first axis."""
    return Split(_Arrays(inputs, labels), range(len(inputs[0])), fixed_batch)


def import_graph(model: AbstractModel, importer: str = "torchscript", /, **options: Any) -> Graph:
    """Import and simplify a model."""
    return run_stage("simplify", run_stage(importer, model, **options))


class _Arrays(Samples):
    def __init__(self, inputs: Sequence[Array], labels: Array | None) -> None:
        self._inputs, self._labels = inputs, labels
        self.labelled = labels is not None

    def __len__(self) -> int:
        return len(self._inputs[0])

    def batch(self, indices: Sequence[int]) -> Batch:
        rows = list(indices)
        labels = None if self._labels is None else self._labels[rows]
        return Batch([array[rows] for array in self._inputs], labels)
