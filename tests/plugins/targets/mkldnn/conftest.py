import itertools
from dataclasses import dataclass

import numpy as np
import pytest
import torch

import modelpress
from modelpress.api import Build, Context, execute, load_graph
from modelpress.testing import build, import_graph, model_of, run_stage, split_of
from modelpress_plugins.targets.mkldnn.runtime.primitives import library


@dataclass
class Made:
    """A module's build, loaded, with the graph that is in its files."""

    module: torch.nn.Module
    build: Build

    def __post_init__(self):
        self.run = modelpress.load(self.build.folder)
        self.graph = load_graph(self.build.folder)
        self.ops = [node.op for node in self.graph.walk()]
        self.runs = [node for node in self.graph.walk() if node.op == "mkldnn::run"]

    def eager(self, *inputs):
        with torch.no_grad():
            outputs = self.module(*map(torch.tensor, inputs))
        return [y.numpy() for y in (outputs if isinstance(outputs, tuple) else [outputs])]

    def simulate(self, *inputs):
        return execute(load_graph(self.build.simulation_folder), inputs)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["primitives", "operators"])
def either_route(request, monkeypatch):
    monkeypatch.setenv(library.SWITCH, "1" if request.param == "primitives" else "0")


@pytest.fixture
def make(tmp_path):
    """`make(module, *input shapes, precision=...)`; int8 is calibrated on normal noise."""
    numbers = itertools.count()

    def make(module, *shapes, dims=None, script=False, **options):
        module = module.eval()
        model = model_of(torch.jit.script(module) if script else module, shapes, dims)
        graph = import_graph(model)
        if options.get("precision") == "int8":
            samples = zip(*(model.random_inputs(seed) for seed in range(100, 108)), strict=True)
            split = split_of(
                *map(np.concatenate, samples), fixed_batch=len(model.random_inputs()[0])
            )
            context = Context(tmp_path, splits={"calibration": split})
            graph = run_stage("quantize", graph, context, rounding="nearest", budget=None)
        return Made(module, build("mkldnn", graph, tmp_path / str(next(numbers)), **options))

    return make


@pytest.fixture
def noise():
    rng = np.random.default_rng(0)
    return lambda *shape: rng.standard_normal(shape).astype(np.float32)
