"""Mixing int8 and float layers, and the schemes without calibrated activations."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from torch import nn

from modelpress.api import (
    Context,
    QuantizedWeight,
    UnsupportedOp,
    compute_in_float,
    execute,
    is_quantized,
    load_graph,
    simulated,
)
from modelpress.testing import build, import_graph, model_of, run_stage, split_of
from modelpress_plugins.targets.mkldnn.runtime.primitives.segment import Segment
from tests.plugins.targets.mkldnn.conftest import Made
from tests.zoo import max_error

pytestmark = pytest.mark.usefixtures("either_route")


@pytest.fixture
def quantize(tmp_path):
    def quantize(module, *samples, shape=None, **options):
        spec = {"shape": shape or [1, *samples[0].shape[1:]], "dtype": samples[0].dtype.name}
        graph = import_graph(model_of(module.eval(), [spec]))
        context = Context(tmp_path, splits={"calibration": split_of(*samples)})
        options = {"rounding": "nearest", "budget": None, "smoothing": False} | options
        return run_stage("quantize", graph, context, **options)

    return quantize


def matrices(made):
    arrays = load_file(made.build.folder / "weights.safetensors").values()
    return [array for array in arrays if array.ndim > 1]


def precisions(made):
    return [run["packed"].producer["precision"] for run in made.runs]


def test_a_float_layer_among_int8_ones_stores_int8(quantize, noise, tmp_path):
    module = nn.Sequential(
        *(nn.Conv2d(4, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 1), nn.ReLU()),
        *(nn.Conv2d(8, 8, 3), nn.ReLU(), nn.ConvTranspose2d(8, 6, 2, 2)),
    )
    x = noise(8, 4, 9, 9)
    graph = quantize(module, x)
    compute_in_float(graph, list(filter(is_quantized, graph.nodes))[1:2])
    made, x = Made(module, build("mkldnn", graph, tmp_path / "build")), x[:1]
    assert precisions(made) == ["int8", "fp32", "int8", "fp32"]
    assert [array.dtype for array in matrices(made)] == [np.int8] * 4
    assert made.ops.count("mkldnn::reorder") == 1 and "mkldnn::dequantize" not in made.ops
    assert made.build.info.details["format"] == 2
    assert max_error(made.run(x)[0], execute(simulated(graph), [x])[0]) < 1e-3
    assert max_error(made.run(x)[0], made.eager(x)[0]) < 0.03


def test_a_build_with_only_int8_kernels_keeps_the_first_format(make):
    assert make(nn.Conv2d(4, 8, 3), [1, 4, 6, 6], precision="int8").build.info.details == {
        "format": 1
    }


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(300, 32), nn.Linear(32, 300)
        self.head.weight = self.table.weight

    def forward(self, ids):
        return self.head(self.table(ids).tanh())


@pytest.mark.parametrize("scheme", ["affine", "dynamic", "weights"])
def test_a_tied_table_is_stored_once_in_int8(scheme, quantize, tmp_path):
    module, ids = Tied(), np.arange(300).reshape(30, 10)
    made = Made(module, build("mkldnn", quantize(module, ids, scheme=scheme), tmp_path / "build"))
    assert [(array.dtype, array.shape) for array in matrices(made)] == [(np.int8, (300, 32))]
    assert precisions(made) == ["fp32" if scheme == "weights" else "int8"]
    assert max_error(made.run(ids[:1])[0], made.eager(ids[:1])[0]) < 0.03


@pytest.mark.parametrize("zero_points", [False, True])
@pytest.mark.parametrize("bits", range(2, 9))
def test_weights_take_their_bits_and_no_more(bits, zero_points, tmp_path, noise):
    module, rng = nn.Linear(30, 7).eval(), np.random.default_rng(0)
    graph = import_graph(model_of(module, [[2, 30]]))
    graph.scheme, half = "weights", 2 ** (bits - 1)
    integers = rng.integers(-half, half, (7, 30), np.int8)
    integers[0, :2] = -half, half - 1
    scale, zero = (
        rng.random((7, 3), np.float32),
        rng.integers(-half, half, (7, 3), np.int8) * zero_points,
    )
    graph.nodes[0]["weight"].quantized = QuantizedWeight(
        integers, scale, bits=bits, zero_point=zero if zero_points else None
    )
    made, x = Made(module, build("mkldnn", graph, tmp_path)), noise(2, 30)
    weight = (integers.astype(np.float32) - zero.repeat(10, 1)) * scale.repeat(10, 1)
    assert max_error(made.run(x)[0], x @ weight.T + module.bias.detach().numpy()) < 1e-5
    assert max(array.nbytes for array in matrices(made) if array.itemsize == 1) <= 27 * bits
    assert made.build.info.precision == ("int4" if bits <= 4 else "int8")


def feed_forward(width):
    return nn.Sequential(nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width))


def test_dynamic_int8_gives_a_sentence_the_same_result_in_any_batch(quantize, noise, tmp_path):
    module, x = feed_forward(16), noise(3, 5, 16)
    graph = quantize(module, x, shape=["batch", 5, 16], scheme="dynamic")
    made = Made(module, build("mkldnn", graph, tmp_path / "build"))
    x[1] *= 1000
    x[2, 0] = 0
    assert precisions(made) == ["int8"] * 2
    (together,) = made.run(x)
    for index in range(3):
        alone = x[index : index + 1]
        np.testing.assert_allclose(made.run(alone)[0][0], together[index], rtol=1e-5, atol=1e-6)
        assert max_error(together[index], made.eager(alone)[0][0]) < 0.03
        assert max_error(together[index], made.simulate(alone)[0][0]) < 0.003


def test_dynamic_int8_refuses_scales_by_group(quantize, noise, tmp_path):
    graph = quantize(nn.Linear(8, 8), noise(2, 8), scheme="dynamic")
    weight = graph.nodes[0]["weight"]
    weight.quantized = replace(weight.quantized, scale=np.ones((8, 2), np.float32))
    with pytest.raises(UnsupportedOp, match="scales by group"):
        build("mkldnn", graph, tmp_path / "build")


class Gains(nn.Module):
    def __init__(self, *shape):
        super().__init__()
        self.gains = nn.Parameter(torch.rand(shape) * 3 + 0.2)

    def forward(self, x):
        return x * self.gains


@pytest.mark.parametrize("in_float", [False, True])
@pytest.mark.parametrize("activation", [nn.Hardswish, nn.ReLU6])
@pytest.mark.parametrize("axes", [1, 2])
def test_gains_join_the_layer_before_or_its_quantizer(
    axes, activation, in_float, quantize, noise, tmp_path
):
    conv = [nn.Conv1d, nn.Conv2d][axes - 1]
    gains, x = Gains(24, *[1] * axes), noise(8, 4, *[7] * axes)
    module = nn.Sequential(conv(4, 24, 1), activation(), gains, conv(24, 24, 3, 1, 1, groups=24))
    graph = quantize(module, x, shape=["batch", *x.shape[1:]])
    compute_in_float(graph, list(filter(is_quantized, graph.nodes))[:in_float])
    made = Made(module, build("mkldnn", graph, tmp_path / "build"))
    assert "mul" not in made.ops and made.ops.count("mkldnn::quantize") == 1
    assert ("output_gains" in made.runs[0].args) != in_float
    assert made.build.info.details["format"] == 2
    (exact,), (rounded,) = made.eager(x), execute(simulated(graph), [x])
    assert np.linalg.norm(made.run(x)[0] - rounded) < 0.1 * np.linalg.norm(rounded - exact)


class Excited(nn.Module):
    """A smoothed squeeze-and-excite block, whose input is also summed in float."""

    def __init__(self):
        super().__init__()
        self.first, self.second, self.third, self.last = (nn.Conv2d(8, 8, 1) for _ in range(4))
        self.offsets = nn.Parameter(torch.randn(8, 1, 1))
        self.gate = nn.Sequential(Gains(8, 1, 1), nn.Conv2d(8, 8, 1), nn.Sigmoid(), Gains(8, 1, 1))

    def forward(self, x):
        x = self.first(x)
        y = self.second(x)
        y = self.third(y * self.gate(y.mean((2, 3), keepdim=True) + self.offsets)) + x
        return self.last(y.sigmoid())


@pytest.mark.parametrize("batch", [1, "batch"])
def test_a_smoothed_gate_runs_as_simulated(batch, quantize, noise, tmp_path, monkeypatch):
    module, x, calls = Excited(), noise(8, 8, 5, 5), []
    graph = quantize(module, x, shape=[batch, 8, 5, 5])
    x = x[:1] if batch == 1 else x
    made, run = Made(module, build("mkldnn", graph, tmp_path / "build")), Segment.run
    monkeypatch.setattr(Segment, "run", lambda *args: calls.append(args) or run(*args))
    (actual,), (exact,), (rounded,) = made.run(x), made.eager(x), made.simulate(x)
    assert "mkldnn::dequantize" in made.ops
    assert np.linalg.norm(actual - rounded) < 0.2 * np.linalg.norm(rounded - exact)
    if batch == 1:  # All of it is then one segment.
        assert len(calls) == made.run.route.startswith("oneDNN's C interface")


def test_the_average_of_a_float_layer_is_not_rounded(quantize, noise, tmp_path):
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4)
    module = nn.Sequential(nn.Conv2d(4, 8, 3), nn.ReLU(), *head)
    graph = quantize(module, noise(8, 4, 6, 6))
    compute_in_float(graph, graph.nodes[:1])
    assert "adaptive_avg_pool" in Made(module, build("mkldnn", graph, tmp_path / "build")).ops


def inverted_residual(window):
    depthwise = nn.Conv2d(96, 96, window, padding=window // 2, groups=96)
    layers = nn.Conv2d(16, 96, 1), nn.ReLU(), depthwise, nn.ReLU(), nn.Conv2d(96, 96, 1)
    return nn.Sequential(*layers)


@pytest.mark.parametrize(
    ("factory", "shape", "scheme", "slower"),
    [
        (lambda: inverted_residual(3), [16, 28, 28], "affine", []),
        (lambda: inverted_residual(5), [16, 28, 28], "affine", ["0", "2"]),
        (lambda: feed_forward(32), [4000, 32], "dynamic", ["0", "2"]),
        (lambda: feed_forward(256), [32, 256], "dynamic", []),
    ],
)
@pytest.mark.parametrize("int8_layers", ["faster", "all"])
def test_slow_layers_compute_in_float_unless_told_otherwise(
    factory, shape, scheme, slower, int8_layers, quantize, noise, tmp_path
):
    graph = quantize(factory(), noise(2, *shape), scheme=scheme)
    context, expected = Context(tmp_path / "build"), slower if int8_layers == "faster" else []
    run_stage("mkldnn", graph, context, int8_layers=int8_layers)
    assert context.facts.get("faster_in_float", []) == expected
    nodes = load_graph(context.folder).nodes
    assert [node.layer for node in nodes if node.args.get("precision") == "fp32"] == expected
