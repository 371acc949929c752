"""What stays float among int8 layers, and what it costs in the file."""

import numpy as np
import pytest
import torch
from torch import nn

import modelpress
from modelpress.api import (
    Context,
    applies_gains,
    compute_in_float,
    execute,
    gate_of,
    is_quantized,
    load_graph,
    simulated,
)
from modelpress.builds.build import ServedBuild
from modelpress.testing import build, import_graph, model_of, run_stage, split_of
from modelpress_plugins.targets.openvino.runtime import Session
from tests.plugins.targets.onnx.checks import in_this_process, probed_errors  # noqa: F401
from tests.zoo import Case

pytestmark = pytest.mark.usefixtures("in_this_process")


class Mobile(nn.Module):
    """Two inverted residuals, the second with a gate, whose channels differ widely in size."""

    def __init__(self, activation):
        super().__init__()
        self.stem, self.activation = nn.Conv2d(3, 32, 3, padding=1), activation()
        self.plain, self.gated = (nn.Conv2d(32, 32, 3, padding=1, groups=32) for _ in range(2))
        self.expand, self.project = nn.Conv2d(32, 32, 1), nn.Conv2d(32, 32, 1)
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(32, 32, 1), nn.Sigmoid())
        sizes = torch.logspace(-1, 1, 32).view(-1, 1, 1, 1)
        for maker, reader in ((self.stem, self.plain), (self.expand, self.gated)):
            maker.weight.data *= sizes
            maker.bias.data *= sizes.ravel()
            reader.weight.data /= sizes

    def forward(self, x):
        for layer in (self.stem, self.plain, self.expand, self.gated):
            x = self.activation(layer(x))
        return self.project(x * self.gate(x))


class PooledBranches(nn.Module):
    """An int8 layer reads the first result, so the pool hands rounded numbers to the others."""

    def __init__(self):
        super().__init__()
        self.first, self.beside = nn.Conv2d(32, 64, 3, padding=1), nn.Conv2d(64, 64, 3)
        self.convolution, self.linear = nn.Conv2d(64, 64, 3), nn.Linear(1024, 64)
        self.transposed = nn.ConvTranspose2d(64, 64, 4, 2)

    def forward(self, x):
        x = self.first(x).relu()
        pooled = nn.functional.max_pool2d(x, 2)
        floats = self.convolution(pooled), self.transposed(pooled), self.linear(pooled.flatten(1))
        return self.beside(x), *floats


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.hidden = nn.Embedding(1000, 64), nn.Linear(64, 64)
        self.head = nn.Linear(64, 1000, bias=False)
        self.head.weight = self.table.weight

    def forward(self, tokens):
        return self.head(self.hidden(self.table(tokens)).relu())


class Subject:
    """A module, quantized in every layer and calibrated on the samples."""

    def __init__(self, make, samples, folder, **options):
        torch.manual_seed(0)
        self.module, self.inputs = make().eval(), [samples[:1]]
        self.model = model_of(self.module, self.inputs)
        context = Context(folder, splits={"calibration": split_of(samples)})
        options |= {"budget": None, "rounding": "nearest", "ranges": "minmax"}
        self.graph = run_stage("quantize", import_graph(self.model), context, **options)

    def error(self, outputs):
        pairs = zip(outputs, self.model.run(self.inputs), strict=True)
        return max(np.linalg.norm(found - want) / np.linalg.norm(want) for found, want in pairs)

    def check(self, built):
        """The build is as close to PyTorch as `quantize` and its own simulation foresee."""
        real = self.error(modelpress.load(built.folder)(*self.inputs))
        assert real < min(0.05, 1.2 * self.error(execute(simulated(self.graph), self.inputs)))
        own = self.error(execute(load_graph(built.simulation_folder), self.inputs))
        assert real == pytest.approx(own, rel=0.1)

    def share_of_fp32(self, built):
        weights = sum(parameter.nbytes for parameter in self.module.parameters())
        return (built.folder / "model.bin").stat().st_size / weights


def noise(*shape):
    return np.random.default_rng(0).standard_normal((8, *shape), "float32")


def mobile(activation, folder, size=48):
    return Subject(lambda: Mobile(activation), noise(3, size, size), folder, smoothing=0.5)


def kernels(built):
    ops = Session(built.folder / "model.xml", "f32", 1).compiled.get_runtime_model().get_ops()
    return [{name: fact.astype(str) for name, fact in op.get_rt_info().items()} for op in ops]


def precisions(built):
    """What each layer's kernel reads."""
    return {
        kernel["originalLayersNames"].partition("/")[0]: kernel["runtimePrecision"]
        for kernel in kernels(built)
        if kernel["layerType"] in ("Convolution", "Deconvolution", "FullyConnected")
    }


def test_a_convolution_rounds_after_its_activation_and_gains(tmp_path):
    subject = mobile(nn.Hardswish, tmp_path)
    built = build("openvino", subject.graph, tmp_path, int8_layers="all")
    subject.check(built)
    simulation = load_graph(built.simulation_folder)
    gains = [node for node in simulation.nodes if applies_gains(node) and node.layer == "plain"]
    assert [node["input"].producer.op for node in gains] == ["hardswish"]
    stem = next(k for k in kernels(built) if k["originalLayersNames"].startswith("stem/Conv"))
    assert stem["outputPrecisions"] == "u8"
    assert set(precisions(built).values()) == {"u8"}


def test_the_map_before_a_gate_is_not_rounded(tmp_path):
    built = build("openvino", mobile(nn.ReLU, tmp_path).graph, tmp_path, int8_layers="all")
    nodes = load_graph(built.simulation_folder).nodes
    (product,) = (node for node in nodes if gate_of(node) and not applies_gains(node))
    assert product["input"].producer.op == "relu"


@pytest.mark.parametrize(
    ("activation", "size", "expected"),
    [
        (nn.Hardswish, 48, ["stem", "plain", "gated"]),
        (nn.ReLU, 48, ["gated"]),
        (nn.Hardswish, 8, []),
    ],
    ids=["gains", "no gains", "tiny"],
)
def test_thin_layers_are_float_unless_they_stay_in_integers(activation, size, expected, tmp_path):
    subject, context = mobile(activation, tmp_path, size), Context(tmp_path)
    run_stage("openvino", subject.graph, context)
    assert context.facts.get("faster_in_float", []) == expected
    built = build("openvino", subject.graph, tmp_path)
    subject.check(built)
    assert {layer for layer, kind in precisions(built).items() if kind == "f32"} == set(expected)


def pooled_branches(folder):
    subject = Subject(PooledBranches, noise(32, 8, 8), folder, smoothing=False)
    layers = [node for node in subject.graph.nodes if node.layer in ("convolution", "linear")]
    compute_in_float(subject.graph, layers)
    return subject, build("openvino", subject.graph, folder)


def test_stored_integers_compute_in_float_even_from_a_rounded_input(tmp_path):
    subject, built = pooled_branches(tmp_path)
    subject.check(built)
    floats = dict.fromkeys(["convolution", "transposed", "linear"], "f32")
    assert precisions(built) == {"first": "u8", "beside": "u8", **floats}
    assert subject.share_of_fp32(built) < 0.27


def test_the_profile_leaves_out_what_is_computed_at_load(tmp_path):
    subject = Subject(lambda: nn.Conv2d(512, 512, 1), noise(512, 2, 2), tmp_path, scheme="weights")
    built = ServedBuild(build("openvino", subject.graph, tmp_path).folder, 1)
    profiled = min(sum(built.profile(subject.inputs).values()) for _ in range(5))
    assert 0 < profiled < 3 * np.median(built.time(subject.inputs, 0.05))


@pytest.mark.parametrize("head_in_int8", [True, False])
def test_a_tied_table_is_stored_once_in_int8(head_in_int8, tmp_path):
    tokens = np.random.default_rng(0).integers(0, 1000, (8, 12))
    subject = Subject(Tied, tokens, tmp_path, smoothing=False)
    (head,) = (node for node in subject.graph.nodes if node.layer == "head")
    assert is_quantized(head)
    compute_in_float(subject.graph, [] if head_in_int8 else [head])
    built = build("openvino", subject.graph, tmp_path)
    subject.check(built)
    assert precisions(built)["head"] == ("u8" if head_in_int8 else "f32")
    assert subject.share_of_fp32(built) < 0.3


@pytest.mark.parametrize("int8_layers", ["faster", "all"])
def test_a_build_with_gains_is_probed_as_simulated(int8_layers, tmp_path):
    subject = mobile(nn.Hardswish, tmp_path)
    built = build("openvino", subject.graph, tmp_path, int8_layers=int8_layers)
    distances = probed_errors(
        built, Case("gains", "int8", lambda: subject.module, [[1, 3, 48, 48]])
    )
    assert len(distances) >= 12 and max(distances.values()) < 0.01
