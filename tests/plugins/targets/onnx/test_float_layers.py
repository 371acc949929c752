"""Which layers of a quantized graph compute in float, and that they really do."""

import numpy as np
import pytest
import torch
from torch import nn

import modelpress
from modelpress.api import Builder, Context, compute_in_float
from modelpress.testing import build, run_stage
from tests.plugins.targets.onnx import checks
from tests.plugins.targets.onnx.checks import MOBILE, in_this_process, kernels  # noqa: F401
from tests.zoo import Case

pytestmark = pytest.mark.usefixtures("in_this_process")


def chain(*layers, channels=8, size=8):
    def network():
        return nn.Sequential(*(layer() for layer in layers))

    return Case("chain", "int8", network, [[1, channels, size, size]])


def conv(channels=8, size=1):
    return lambda: nn.Conv2d(channels, channels, size, padding="same")


def layers_of(graph):
    return [node for node in graph.nodes if node.op in ("convolution", "linear")]


def facts(graph, folder, **options):
    folder.mkdir()
    context = Context(folder)
    run_stage("onnx", graph, context, **options)
    return context.facts


def add_gains(layer, gains):
    """What smoothing does: louder inputs, and weights that make up for it."""
    builder, x = Builder.at(layer), layer["input"]
    gains = builder.graph.constant(np.float32(gains).reshape(-1, 1, 1), "gains")
    layer.update(input=builder.op("mul", input=x, other=gains))
    layer["weight"].data = layer["weight"].data / gains.data


class Smoothed(Case):
    def graph(self):
        graph = super().graph()
        add_gains(layers_of(graph)[1], np.linspace(0.5, 2, 8))
        return graph


def test_scores_are_not_capped_by_what_calibration_saw(tmp_path):
    case = chain(conv())
    built = build("onnx", checks.quantized(case, tmp_path), tmp_path, int8_layers="all")
    source = checks.source_of(case)
    loud = [10 * array for array in source.random_inputs(0)]
    (actual,), (expected,) = modelpress.load(built.folder)(*loud), source.run(loud)
    assert np.linalg.norm(actual - expected) < 0.02 * np.linalg.norm(expected)


def test_results_that_meet_a_gate_or_gains_are_not_rounded(tmp_path):
    gated = facts(checks.quantized(MOBILE, tmp_path), tmp_path / "gated", int8_layers="all")
    assert gated["more_exact_in_float"] == ["block.2", "gate.1"]
    plain = chain(conv(), nn.Hardswish, conv(), conv())
    case = Smoothed("smoothed", "int8", plain.factory, plain.inputs)
    assert facts(checks.quantized(case, tmp_path), tmp_path / "gains") == {
        "more_exact_in_float": ["0", "3"]
    }


@pytest.mark.parametrize("activation", [nn.Hardswish, nn.SiLU, nn.GELU, nn.Mish])
def test_no_integers_are_spent_on_what_an_activation_discards(activation, tmp_path):
    def mostly_negative():
        layer = conv()()
        nn.init.constant_(layer.bias[:4], -200)
        return layer

    case = chain(mostly_negative, activation, conv())
    built = build("onnx", checks.quantized(case, tmp_path), tmp_path)
    assert kernels(built)["QLinearConv"] == 1 and checks.errors(built, case)[0] < 0.04


def test_unlike_parts_of_a_concatenation_keep_their_own_grids(tmp_path):
    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.loud, self.quiet = (nn.Conv2d(8, 8, 1, bias=False) for _ in range(2))
            self.tail = nn.Sequential(*(nn.Conv2d(8, 8, 1, bias=False) for _ in range(2)))
            with torch.no_grad():
                self.loud.weight *= 100

        def forward(self, x):
            return self.tail(torch.cat([self.loud(x), self.quiet(x)], 1)[:, 8:])

    case = Case("unlike", "int8", Network, [[1, 8, 8, 8]])
    built = build("onnx", checks.quantized(case, tmp_path), tmp_path)
    assert kernels(built)["QLinearConv"] == 3 and checks.errors(built, case)[0] < 0.05


@pytest.mark.parametrize("wholly", [False, True])
def test_the_runtime_does_not_quantize_a_float_layer_between_quantizers(wholly, tmp_path):
    """The first layer must round, and the second reads that through a pool."""
    case = chain(conv(), lambda: nn.MaxPool2d(2), conv(), nn.ReLU, conv(), conv())
    graph = checks.quantized(case, tmp_path)
    layer = layers_of(graph)[1]
    compute_in_float(graph, [layer])
    if wholly:
        layer["weight"].quantized = None
    built = build("onnx", graph, tmp_path)
    _, foreseen, apart = checks.errors(built, case)
    assert kernels(built)["QLinearConv"] == 2 and apart < 0.5 * foreseen


def test_float_layers_run_the_kernels_of_the_float_model(tmp_path):
    plain = chain(conv(), nn.Hardswish, conv(size=3), nn.ReLU, conv())
    case = Smoothed("smoothed", "int8", plain.factory, plain.inputs)
    graph = checks.quantized(case, tmp_path)
    compute_in_float(graph, layers_of(graph))
    built = build("onnx", graph, tmp_path)
    assert kernels(built) == kernels(build("onnx", plain.graph(), tmp_path / "float"))
    real, _, apart = checks.errors(built, plain)
    assert 1e-4 < real < 0.02 and apart < 1e-5
    assert max(checks.probed_errors(built, plain).values()) < 1e-5
    assert not checks.misses(built, plain)


@pytest.mark.parametrize(("size", "sums"), [(1, 0), (3, 1)])
def test_an_offset_goes_into_the_bias_of_a_float_layer_that_does_not_pad(size, sums, tmp_path):
    class Standardize(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("steps", torch.linspace(0.5, 2, 8).reshape(-1, 1, 1))

        def forward(self, x):
            return (x + self.steps) * self.steps

    case = chain(Standardize, conv(size=size))
    built = build("onnx", checks.quantized(case, tmp_path), tmp_path)
    found = kernels(built)
    assert (found["Add"], found["Mul"]) == (sums, 0) and checks.errors(built, case)[0] < 0.02


def test_gains_on_a_gate_go_into_the_float_layer_behind_it(tmp_path):
    class Gated(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("gains", torch.linspace(0.5, 2, 8).reshape(-1, 1, 1))
            self.project = nn.Conv2d(8, 8, 1)

        def forward(self, x):
            return self.project(x * (x.mean((2, 3), keepdim=True).sigmoid() * self.gains))

    case = chain(Gated)
    built = build("onnx", checks.quantized(case, tmp_path), tmp_path)
    assert kernels(built)["Mul"] == 1 and checks.errors(built, case)[0] < 0.02


def test_a_run_is_judged_whole(tmp_path):
    """A thin layer alone does not pay for entering int8, but may join heavy ones that do."""
    thin, heavy, sizes = conv(64), conv(64, 3), {"channels": 64, "size": 28}
    alone = checks.quantized(chain(thin, nn.ReLU, thin, **sizes), tmp_path)
    joined = checks.quantized(chain(thin, nn.ReLU, heavy, nn.ReLU, thin, **sizes), tmp_path)
    assert facts(alone.copy(), tmp_path / "alone")["faster_in_float"] == ["0"]
    assert kernels(build("onnx", alone.copy(), tmp_path / "a"))["QLinearConv"] == 0
    assert kernels(build("onnx", alone, tmp_path / "b", int8_layers="all"))["QLinearConv"] == 1
    assert kernels(build("onnx", joined, tmp_path / "c"))["QLinearConv"] == 2
