"""Which layers of an int8 build compute in float, and how their weights are stored."""

import numpy as np
import pytest
import torch
from torch import nn

import modelpress
from modelpress.api import Context, compute_in_float, execute, load_graph
from modelpress.builds.build import ServedBuild
from modelpress.testing import build, run_stage, split_of
from tests.plugins.targets.ncnn.test_precisions import distances_from_simulation, quantized
from tests.plugins.targets.pnnx.builds import case_of, findings
from tests.zoo import max_error


def int8_layers(built):
    """The types of the layers that compute in int8, by name."""
    rows = map(str.split, (built.folder / "model.ncnn.param").read_text().splitlines()[2:])
    terms = {"Gemm": "18=", "InnerProduct": "8=", "Convolution": "8=", "ConvolutionDepthWise": "8="}
    return {
        name: type
        for type, name, *words in rows
        if type in terms and any(word.startswith(terms[type]) for word in words)
    }


def size_of(built):
    return (built.folder / "model.ncnn.bin").stat().st_size


def wholly_in_float(graph):
    compute_in_float(graph, graph.nodes)
    return graph


def mobile_block():
    return nn.Sequential(
        *(nn.Conv2d(16, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 128, 1), nn.ReLU6()),
        *(nn.Conv2d(128, 128, 3, padding=1, groups=128), nn.ReLU6(), nn.Conv2d(128, 64, 1)),
        *(nn.Conv2d(64, 64, 3, groups=2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 9)),
    )


@pytest.mark.parametrize(
    ("choice", "in_int8", "in_float"),
    [
        ("faster", {"6"}, ["0", "2", "4", "7", "10"]),
        ("all", {"0", "2", "4", "6", "7", "10"}, None),
    ],
)
def test_slow_int8_layers_compute_in_float(choice, in_int8, in_float, tmp_path):
    case = case_of(mobile_block, [1, 16, 16, 16])
    built = build("ncnn", quantized(case), tmp_path / "built", int8_layers=choice)
    assert {name.split("/")[0] for name in int8_layers(built)} == in_int8
    assert max(distances_from_simulation(built, case.trials()[0]).values()) < 0.005
    assert not findings(built, case).misses
    (tmp_path / "again").mkdir()
    context = Context(tmp_path / "again")
    run_stage("ncnn", quantized(case), context, int8_layers=choice)
    assert context.facts.get("faster_in_float") == in_float


def test_only_wide_linear_layers_on_rows_stay_in_int8(tmp_path):
    case = case_of(
        lambda: nn.Sequential(nn.Linear(96, 384), nn.GELU(), nn.Linear(384, 96)), [1, 80, 96]
    )
    built = build("ncnn", quantized(case), tmp_path)
    assert int8_layers(built) == {"2": "Gemm"}
    assert set(ServedBuild(built.folder, 1).profile(case.trials()[0])) >= {"0", "2"}
    assert not findings(built, case).misses


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    ("inputs", "outputs", "bias"), [(7, 3, True), (64, 48, False), (131, 1, True)]
)
def test_gemm_rounds_each_row_by_its_own_range(inputs, outputs, bias, threads, tmp_path):
    def uneven():
        layer = nn.Linear(inputs, outputs, bias)
        layer.weight.data *= torch.logspace(0, -3, outputs)[:, None]
        return nn.Sequential(layer)

    case = case_of(uneven, [1, "rows", inputs], dims={"rows": 5})
    random = np.random.default_rng(0)
    samples = random.normal(size=(10, 5, inputs)).astype(np.float32)
    built = build("ncnn", quantized(case, samples=samples), tmp_path)
    assert int8_layers(built) == {"0": "Gemm"}
    for rows in (1, 6, 16, 37):
        x = (random.normal(size=(1, rows, inputs)) * np.logspace(3, -3, rows)[:, None]).astype("f4")
        x[0, 1:2] = 0
        (actual,) = modelpress.load(built.folder, threads)(x)
        layer = case.module()[0]
        exact = layer(torch.from_numpy(x)).detach().numpy()
        # Each result is held to the sizes of its own row and channel.
        sizes = np.outer(np.linalg.norm(x[0], axis=1), layer.weight.detach().norm(dim=1))
        assert (np.abs(actual - exact) <= 0.02 * sizes + 1e-7).all()
        assert max_error(actual, execute(load_graph(built.simulation_folder), [x])[0]) < 1e-3


def test_a_dynamic_batch_is_no_reason_for_gemm(tmp_path):
    case = case_of(lambda: nn.Sequential(nn.Linear(8, 4)), ["batch", 8], dims={"batch": 2})
    samples = np.random.default_rng(0).normal(size=(10, 8)).astype(np.float32)
    context = Context(None, splits={"calibration": split_of(samples)})
    graph = run_stage("quantize", case.graph(), context, scheme="ncnn", budget=None)
    assert int8_layers(build("ncnn", graph, tmp_path)) == {"0": "InnerProduct"}


STORED_CASES = {
    "convolution": case_of(lambda: nn.Sequential(nn.Conv2d(65, 63, 3)), [1, 65, 4, 4]),
    "transposed": case_of(lambda: nn.Sequential(nn.ConvTranspose2d(64, 48, 3)), [1, 64, 4, 4]),
    "one row": case_of(lambda: nn.Sequential(nn.Linear(256, 128)), [1, 256]),
    "rows": case_of(lambda: nn.Sequential(nn.Linear(256, 128)), [1, 5, 256]),
    "attention": case_of(
        lambda: nn.TransformerEncoderLayer(128, 2, 256, batch_first=True), [1, 5, 128]
    ),
}


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("name", STORED_CASES)
def test_a_float_layer_stores_a_byte_for_each_weight(name, precision, tmp_path):
    case = STORED_CASES[name]
    built = build("ncnn", wholly_in_float(quantized(case)), tmp_path / "int8", precision=precision)
    assert not int8_layers(built)
    assert size_of(built) < 0.28 * size_of(build("ncnn", case.graph(), tmp_path / "fp32"))
    assert max(distances_from_simulation(built, case.trials()[0]).values()) < 1e-5
    found = findings(built, case)
    assert not found.misses and 1e-5 < found.metrics["max_error"] < 0.01


@pytest.mark.parametrize(("decades", "share"), [(0, 0.27), (4, 0.51)])
def test_no_channel_is_lost_to_an_outlier_or_to_larger_channels(decades, share, tmp_path):
    def uneven():
        layer = nn.Linear(256, 128, bias=False)
        layer.weight.data[0, 0] = 50
        layer.weight.data *= torch.logspace(0, -decades, 128)[:, None]
        return nn.Sequential(layer)

    case = case_of(uneven, [1, 256, 256])
    context = Context(None, splits={"calibration": split_of(case.trials()[0][0], fixed_batch=1)})
    graph = run_stage("quantize", case.graph(), context, scheme="ncnn", budget=None)
    built = build("ncnn", wholly_in_float(graph), tmp_path)
    (stored,) = modelpress.load(built.folder, 1)(np.eye(256, dtype=np.float32)[None])
    weight = case.module()[0].weight.detach().numpy()
    steps = np.abs(weight).max(1, keepdims=True) / 127
    assert np.abs((stored[0].T - weight) / steps).max() < 1
    assert size_of(built) == pytest.approx(share * weight.nbytes, rel=0.05)


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(500, 64), nn.Linear(64, 500, bias=False)
        self.head.weight = self.table.weight

    def forward(self, tokens):
        return self.head(self.table(tokens).tanh())


def test_a_table_is_small_beside_the_int8_layer_that_it_is_tied_to(tmp_path):
    case = case_of(Tied, {"shape": [1, 6], "dtype": "int64"})
    samples = np.random.default_rng(0).integers(500, size=(10, 6))
    context = Context(None, splits={"calibration": split_of(samples, fixed_batch=1)})
    graph = run_stage("quantize", case.graph(), context, scheme="ncnn", budget=None)
    built = build("ncnn", graph, tmp_path / "int8")
    assert int8_layers(built) == {"head": "Gemm"}
    assert size_of(built) < 0.28 * size_of(build("ncnn", case.graph(), tmp_path / "fp32"))
    assert max(distances_from_simulation(built, [samples[:1]]).values()) < 0.005
    exact = case.module()(torch.from_numpy(samples[:1])).detach()
    assert max_error(modelpress.load(built.folder, 1)(samples[:1])[0], exact) < 0.02
