"""Stand-ins for the runner: a model from a module, samples from arrays, one stage at a time."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from modelpress.builds.build import Build
from modelpress.builds.writing import write_info
from modelpress.host.calling import call_stage
from modelpress.host.context import Context
from modelpress.host.declarations import Stage
from modelpress.host.registry import registry
from modelpress.ir.graph import Graph
from modelpress.ir.storage import save_graph
from modelpress.ir.types import Array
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
    return complete(Model(module, ModelOptions(inputs=entries).inputs or ()), dims or {})


def split_of(*inputs: Array, labels: Array | None = None, fixed_batch: int | None = 1) -> Split:
    """Samples from one array per input, with the samples along the first axis."""
    return Split(_Arrays(inputs, labels), range(len(inputs[0])), fixed_batch)


def run_stage(name: str, taken: Any, context: Context | None = None, /, **options: Any) -> Any:
    """Run an installed stage on a model, a graph or a list of builds, and return what it gives."""
    stage = registry().find(Stage, name)
    with tempfile.TemporaryDirectory() as scratch:
        context = context or Context(Path(scratch))
        return call_stage(stage, taken, stage.options.model_validate(options), context)


def import_graph(model: Model, importer: str = "torchscript", /, **options: Any) -> Graph:
    """Import and simplify a model."""
    return run_stage("simplify", run_stage(importer, model, **options))


def build(target: str, graph: Graph, folder: Path, /, **options: Any) -> Build:
    """Run a target stage. `modelpress.load(result.folder)` opens what it wrote."""
    context = Context(folder / "build")
    context.folder.mkdir(parents=True)
    written = run_stage(target, graph, context, **options)
    write_info(context.folder, written, graph, Model(None))
    save_graph(graph, folder / "graph")
    simulation = folder / ("graph" if written.graph is None else "simulation")
    if written.graph is not None:
        save_graph(written.graph, simulation)
    return Build(folder.name, context.folder, folder / "graph", simulation)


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
