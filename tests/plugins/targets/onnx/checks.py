"""What the tests of the onnx and openvino targets share."""

import subprocess
import sys
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

import modelpress
from modelpress.api import Context, execute, load_graph
from modelpress.builds.build import ServedBuild
from modelpress.host.registry import implementation
from modelpress.testing import model_of, run_stage, split_of
from tests.zoo import CASES, Case


@pytest.fixture
def in_this_process(monkeypatch):
    """The same native code, without the half second that a worker takes to start."""
    for target in ("onnx", "openvino", "litert"):
        monkeypatch.setattr(
            f"modelpress_plugins.targets.{target}.stage.run_isolated",
            lambda label, function, *args: implementation(function)(*args),
        )


class MobileNetwork(nn.Module):
    """Signed activations, a depthwise layer, a gate, and pools and a concatenation in 8 bits."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.Hardswish())
        self.block = nn.Sequential(
            nn.Conv2d(8, 16, 1), nn.ReLU6(), nn.Conv2d(16, 16, 3, 1, 1, groups=16), nn.SiLU()
        )
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(16, 16, 1), nn.Sigmoid())
        self.project, self.side = nn.Conv2d(16, 8, 1), nn.Conv2d(8, 6, 3, 2, 1, groups=2)
        self.average, self.largest = nn.AvgPool2d(3, 2, 1), nn.MaxPool2d(2, ceil_mode=True)
        self.merge, self.head = nn.Conv2d(22, 8, 1), nn.Linear(8, 10)

    def forward(self, x):
        x = self.stem(x)
        wide = self.block(x)
        x = x + self.project(wide * self.gate(wide))
        x = torch.cat([self.side(x).relu(), self.average(x), self.largest(x)], 1)
        return self.head(self.merge(x).mean((2, 3)))


def perceptron():
    return nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 64, bias=False))


RESNET = CASES["residual_network"]
MOBILE = Case("mobile", "int8", MobileNetwork, [["batch", 3, 14, 14]], dims={"batch": 2})
PERCEPTRON = Case("perceptron", "int8", perceptron, [[1, "length", 64]], dims={"length": 5})
UNCALIBRATED = [
    ({"scheme": "dynamic"}, "int8", 0.35),
    ({"scheme": "weights"}, "int8", 0.35),
    ({"scheme": "weights", "group_size": 16}, "int8", 0.4),
    ({"scheme": "weights", "bits": 4}, "int4", 0.25),
]
"""Options of `quantize`, the precision they give, and the most they may leave of the fp32 size."""


def source_of(case):
    return model_of(case.module(), case.inputs, case.dims)


def quantized(case, folder, **options):
    """The case's graph, calibrated on random inputs."""
    source = source_of(case)
    batches = [source.random_inputs(100 + seed) for seed in range(12)]
    arrays = [np.concatenate(parts) for parts in zip(*batches, strict=True)]
    splits = {"calibration": split_of(*arrays, fixed_batch=len(batches[0][0]))}
    plain = {"rounding": "nearest", "ranges": "minmax", "smoothing": False, "budget": None}
    return run_stage("quantize", case.graph(), Context(folder, splits=splits), **plain | options)


def errors(built, case):
    """The RMS errors of the build and of its simulation against the source, and their distance."""
    source, run = source_of(case), modelpress.load(built.folder)
    simulation = load_graph(built.simulation_folder)
    trials = [source.random_inputs(seed) for seed in range(8)]
    want, real, foreseen = (
        np.concatenate([output.ravel() for inputs in trials for output in compute(inputs)])
        for compute in (source.run, lambda x: run(*x), lambda x: execute(simulation, x))
    )
    pairs = [(real, want), (foreseen, want), (real, foreseen)]
    return [np.linalg.norm(a - b) / np.linalg.norm(want) for a, b in pairs]


def kernels(built):
    """The ops that are left once ONNX Runtime has fused the model."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(built.folder.parent / "fused.onnx")
    onnxruntime.InferenceSession(built.folder / "model.onnx", options)
    return Counter(node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node)


def misses(built, case):
    context = Context(built.folder.parent, model=source_of(case))
    found = run_stage("validate", [built], context, samples=2).builds[built.id]
    assert found.error is None and all("without `data`" in text for text in context.warnings)
    return " ".join(found.misses)


def probed_errors(built, case):
    """By the name of each probed value, its distance from the simulation's."""
    inputs, distances = source_of(case).random_inputs(1), {}
    probed = ServedBuild(built.folder, 1).probe(inputs)

    def compare(value, array):
        if value.name in probed:
            actual = probed[value.name]
            assert (actual.dtype, actual.shape) == (array.dtype, array.shape)
            distances[value.name] = np.linalg.norm(actual - array) / np.linalg.norm(array)
        return probed.get(value.name)

    execute(load_graph(built.simulation_folder), inputs, observe=compare)
    return distances


def weighted_layers(case):
    return {node.layer for node in case.graph().nodes if node.op in ("convolution", "linear")}


def contents(built):
    return {path.name: path.read_bytes() for path in built.folder.iterdir()}


def size(built):
    return sum(map(len, contents(built).values()))


def run_python(code, *args, **settings):
    command = [sys.executable, "-c", code, *map(str, args)]
    done = subprocess.run(command, capture_output=True, text=True, **settings)
    assert done.returncode == 0, done.stderr
    return done.stdout


def packages_loaded_by(built):
    code = (
        "import sys, numpy, modelpress\n"
        "run = modelpress.load(sys.argv[1])\n"
        "run(numpy.zeros(run.info.inputs[0].shape, 'float32'))\n"
        "print(*sys.modules)"
    )
    heavy = {"torch", "onnx", "onnx_ir", "onnxruntime", "openvino", "ncnn", "mlflow"}
    return heavy & set(run_python(code, built.folder).split())
