"""What ruins int8 elsewhere, and is mended here with every layer still in int8."""

import numpy as np
import pytest
import torch
from torch import nn

from modelpress.api import applies_gains, compute_in_float, execute, is_quantized, simulated
from modelpress_plugins.compression.distill.student import Student
from tests.plugins.compression.quantize.networks import quantized_on, spread_error

SIZES = torch.logspace(1.5, -1.5, 8)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype("f4")


@torch.no_grad()
def before_a_depthwise_layer(activation):
    first, depthwise = nn.Conv2d(4, 8, 1, bias=False), nn.Conv2d(8, 8, 3, padding=1, groups=8)
    first.weight *= SIZES.view(-1, 1, 1, 1)
    depthwise.weight /= SIZES.clamp(max=6).view(-1, 1, 1, 1)
    return nn.Sequential(first, activation, depthwise, nn.ReLU(), nn.Conv2d(8, 4, 1))


class Excited(nn.Module):
    """The gate shuts the loud channels nearly all the way, and the next layer reads them alike."""

    @torch.no_grad()
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Conv2d(4, 8, 1), nn.Conv2d(8, 4, 1)
        self.gate = nn.Conv2d(8, 8, 1)
        self.gate.weight *= 0.1
        self.gate.bias[:] = torch.linspace(-6, 2, 8)
        self.last.weight /= self.gate.bias.sigmoid().view(1, -1, 1, 1)

    def forward(self, x):
        x = nn.functional.silu(self.first(x))
        return self.last(x * self.gate(x.mean((2, 3), keepdim=True)).sigmoid())


class Joined(nn.Module):
    @torch.no_grad()
    def __init__(self):
        super().__init__()
        self.last = nn.Conv2d(8, 4, 1)
        self.last.weight[:, 4:] /= 640

    def forward(self, x):
        return self.last(torch.cat([x, 640 * x.sin()], 1))


class Offset(nn.Module):
    def __init__(self):
        super().__init__()
        self.last = nn.Conv2d(4, 4, 1)

    def forward(self, x):
        return self.last(x + 1000)


CAUSES = {
    "hard swish": lambda: before_a_depthwise_layer(nn.Hardswish()),
    "silu": lambda: before_a_depthwise_layer(nn.SiLU()),
    "relu6": lambda: before_a_depthwise_layer(nn.ReLU6()),
    "relu": lambda: before_a_depthwise_layer(nn.ReLU()),
    "gate": Excited,
    "cat": Joined,
    "offset": Offset,
}


@pytest.mark.parametrize("cause", CAUSES)
def test_smoothing_removes_the_cause(cause):
    torch.manual_seed(0)
    model, calibration, unseen = CAUSES[cause](), normal(60, 4, 8, 8), normal(40, 4, 8, 8, seed=1)
    _, plain, _ = quantized_on(model, calibration, smoothing=False, budget=None)
    _, mended, _ = quantized_on(model, calibration)
    assert all(is_quantized(node) for node in mended.nodes if node.op == "convolution")
    assert spread_error(model, mended, unseen) < 0.06 < spread_error(model, plain, unseen) / 2
    expected = model(torch.from_numpy(unseen)).detach().numpy()
    np.testing.assert_allclose(
        execute(mended, [unseen])[0], expected, atol=2e-5 * abs(expected).max()
    )


def test_a_depthwise_layer_in_float_takes_its_gains_into_its_scales():
    torch.manual_seed(0)
    model, inputs = CAUSES["hard swish"](), normal(60, 4, 8, 8)
    _, graph, _ = quantized_on(model, inputs)
    before = graph.copy()
    assert sum(map(applies_gains, graph.nodes)) == 1
    compute_in_float(graph, graph.nodes)
    assert not any(map(applies_gains, graph.nodes))
    for weight in before.constants():
        weight.data = weight.quantized.dequantize() if weight.quantized else weight.data
    expected = execute(before, [inputs])[0]
    np.testing.assert_allclose(execute(simulated(graph), [inputs])[0], expected, atol=1e-5)


@pytest.mark.parametrize("scheme", ["affine", "ncnn"])
def test_an_output_can_exceed_all_that_calibration_saw(scheme):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(16, 1, 3), nn.Flatten())
    _, graph, _ = quantized_on(model, normal(40, 16, 4, 4).clip(-2, 2), scheme=scheme)
    pattern = 1.9 * np.sign(
        np.pad(model[0].weight.detach().numpy(), [(0, 0), (0, 0), (0, 1), (0, 1)])
    )
    score = model(torch.from_numpy(pattern))[0, 0].item()
    assert score > 3 * graph.outputs[0].range[1]
    assert execute(simulated(graph), [pattern])[0][0, 0] == pytest.approx(score, rel=0.02)


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.hidden = nn.Embedding(50, 32), nn.Linear(32, 32)
        self.head = nn.Linear(32, 50, bias=False)
        self.head.weight = self.table.weight

    def forward(self, tokens):
        return self.head(self.hidden(self.table(tokens)).tanh())


@pytest.mark.parametrize(
    "options", [{}, {"scheme": "dynamic"}, {"scheme": "weights"}, {"scheme": "weights", "bits": 4}]
)
def test_a_table_and_the_layer_tied_to_it_share_one_set_of_8_bit_integers(options):
    torch.manual_seed(0)
    model, tokens = Tied(), np.random.default_rng(0).integers(50, size=(60, 6))
    _, graph, _ = quantized_on(model, tokens, **options)
    weights = {node.layer: node["weight"] for node in graph.nodes if "weight" in node.args}
    assert weights["table"] is weights["head"] and weights["table"].quantized.bits == 8
    assert spread_error(model, graph, tokens) < (0.1 if "bits" in options else 0.03)


@pytest.mark.parametrize(("groups", "axis"), [(1, 1), (2, 0)])
def test_a_transposed_convolution_stores_integers_and_computes_in_float(groups, axis):
    torch.manual_seed(0)
    model, inputs = nn.ConvTranspose2d(4, 6, 2, 2, groups=groups), normal(30, 4, 4, 4)
    _, graph, _ = quantized_on(model, inputs)
    (node,) = graph.nodes
    assert node["weight"].quantized.axis == axis and not is_quantized(node)
    assert 0 < spread_error(model, graph, inputs) < 0.01


def test_a_table_that_holds_infinity_stays_float():
    model = Tied()
    model.table = nn.Embedding.from_pretrained(torch.full((50, 32), -torch.inf).triu(1))
    model.forward = lambda tokens: model.head(model.table(tokens).softmax(-1))
    tokens = np.random.default_rng(0).integers(50, size=(20, 6))
    _, graph, _ = quantized_on(model, tokens, scheme="weights", bits=4)
    assert [node["weight"].quantized for node in graph.nodes if node.op == "embedding"] == [None]


def test_distilling_starts_from_the_full_range_integers_of_a_layer_in_float():
    torch.manual_seed(0)
    _, graph, _ = quantized_on(nn.ConvTranspose2d(4, 6, 2, 2), normal(30, 4, 4, 4))
    before = graph.nodes[0]["weight"].quantized.integers
    Student(graph, torch.device("cpu")).store(graph)
    np.testing.assert_array_equal(graph.nodes[0]["weight"].quantized.integers, before)
