"""Faults planted in graphs and builds, and the layer that validation names."""

import dataclasses

import numpy as np
import pytest
import torch
from torch import nn

from modelpress.api import Context, save_graph
from modelpress.testing import build, import_graph, model_of, run_stage, split_of

SHAPE = [1, 4, 9, 9]


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(4, 8, 3), nn.BatchNorm2d(8), nn.ReLU())
        self.block = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 8, 1))
        self.head = nn.Conv2d(8, 4, 3)

    def forward(self, x):
        x = self.stem(x)
        return self.head((self.block(x) * 4 + x).relu())


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    net = Net().eval()
    net.stem[1].running_var.uniform_(0.5, 2)
    return model_of(net, [SHAPE])


def context_for(model, *splits):
    rng = np.random.default_rng(0)
    data = {name: split_of(rng.normal(size=(12, *SHAPE[1:])).astype("f4")) for name in splits}
    return Context(None, model, data)


def validate(model, *builds, splits=()):
    return list(run_stage("validate", builds, context_for(model, *splits)).builds.values())


def node_of(graph, layer):
    return next(node for node in graph.nodes if node.layer == layer and node.op == "convolution")


def wrong_weight(graph):
    weight = node_of(graph, "block.0")["weight"]
    weight.data = weight.data[:, ::-1].copy()


def wrong_padding(graph):
    """The border is reflected, where it should be zero."""
    from modelpress.api import Builder

    node = node_of(graph, "block.0")
    padded = Builder.at(node).op("pad", input=node["input"], pad=[1] * 4, mode="reflect", value=0.0)
    node.update(input=padded, padding=[0, 0])


def wrong_scale(graph):
    weight = node_of(graph, "block.0")["weight"]
    weight.quantized = dataclasses.replace(weight.quantized, scale=weight.quantized.scale * 1.5)


def not_a_number(graph):
    bias = node_of(graph, "head")["bias"]
    bias.data = bias.data * np.float32("nan")


def faulty(target, graph, plant, folder):
    """The files of a spoilt graph, passed off as those of the sound one."""
    spoilt = graph.copy()
    plant(spoilt)
    files = build(target, spoilt, folder / f"{plant.__name__}-files").folder
    return dataclasses.replace(build(target, graph, folder / plant.__name__), folder=files)


@pytest.mark.parametrize("target", ["onnx", "mkldnn", "pnnx", "ncnn", "openvino"])
def test_a_fault_in_a_float_build_is_traced_to_its_layer(model, target, tmp_path):
    graph = import_graph(model)
    builds = [faulty(target, graph, plant, tmp_path) for plant in (wrong_weight, wrong_padding)]
    for found in validate(model, *builds):
        assert found.metrics["max_error"] > 0.01
        assert "The first layer that diverges is 'block.0'" in found.misses[0]
        assert float(found.misses[0].split()[-1].rstrip(".")) < 1e-5  # Its inputs were right.


@pytest.mark.parametrize("target", ["onnx", "mkldnn", "ncnn", "openvino"])
def test_an_int8_build_passes_unless_it_strays_from_its_simulation(model, target, tmp_path):
    scheme = "ncnn" if target == "ncnn" else "affine"
    graph = run_stage(
        "quantize", import_graph(model), context_for(model, "calibration"), scheme=scheme
    )
    builds = build(target, graph, tmp_path / "sound"), faulty(target, graph, wrong_scale, tmp_path)
    sound, spoilt = validate(model, *builds, splits=["evaluation"])
    assert sound.misses == [] and sound.metrics["max_error"] > 0.001
    assert {"block.0", "block.2", "head"} <= set(sound.layers["error"])
    assert "The first layer that diverges is 'block.0'" in spoilt.misses[0]
    assert next(iter(spoilt.layers["error"])) == "block.0"


def test_nan_never_passes_even_where_the_source_has_it_too(model, tmp_path):
    (found,) = validate(model, faulty("onnx", import_graph(model), not_a_number, tmp_path))
    assert "NaN or infinity" in found.misses[0] and "'head'" in found.misses[0]

    class Logarithm(nn.Module):
        def forward(self, x):
            return x.log()

    broken = model_of(Logarithm(), [SHAPE])
    (found,) = validate(broken, build("onnx", import_graph(broken), tmp_path / "log"))
    assert "the source itself gives NaN" in found.misses[0]


def test_a_wrong_graph_is_traced_to_its_layer_unless_it_is_meant_to_differ(model, tmp_path):
    graph = import_graph(model)
    wrong_weight(graph)
    built = build("onnx", graph, tmp_path)
    (found,) = validate(model, built)
    assert "the graph differs from the source" in found.misses[0]
    assert "The first layer that diverges is 'block.0'" in found.misses[0]
    graph.lossy = True
    save_graph(graph, built.graph_folder)
    (found,) = validate(model, built)
    assert found.misses == [] and found.metrics["max_error"] > 0.01


def test_a_branch_that_tracing_froze_does_not_pass(tmp_path):
    class Branching(nn.Module):
        def forward(self, x):
            return x * 2 if x.mean() > -0.5 else -x

    model = model_of(Branching(), [SHAPE])
    (found,) = validate(model, build("onnx", import_graph(model), tmp_path))
    assert "mode: script" in found.misses[0]
