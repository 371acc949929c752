"""int8 and bf16 builds: what they store, where they round, and that the simulation says so."""

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from torch import nn

from modelpress import InputError
from modelpress.api import Context
from modelpress.testing import build, run_stage
from modelpress_plugins.targets.mkldnn.runtime import onednn
from tests.zoo import CASES, max_error

pytestmark = [
    pytest.mark.filterwarnings("ignore:this CPU has no bf16"),
    pytest.mark.usefixtures("either_route"),
]

RESNET = [1, 3, 16, 16]


class Branching(nn.Module):
    """Depthwise and grouped layers, zero points, a gate, a concatenation and a kept residual."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, 2, 1), nn.Hardswish())
        self.block = nn.Sequential(
            nn.Conv2d(16, 16, 3, padding=1, groups=16), nn.ReLU6(), nn.Conv2d(16, 16, 1)
        )
        self.left, self.right = nn.Conv2d(16, 8, 1), nn.Conv2d(16, 8, 3, padding=1, groups=2)
        self.joined, self.gate = nn.Conv2d(16, 8, 1), nn.Conv2d(8, 8, 1)
        self.head = nn.Sequential(nn.Linear(8, 12), nn.GELU(), nn.Linear(12, 8))

    def forward(self, x):
        x = self.stem(x)
        x = self.block(x) + x
        y = self.joined(torch.cat([self.left(x).relu(), self.right(x).relu()], 1))
        tokens = (y * self.gate(y.mean((2, 3), keepdim=True)).sigmoid()).flatten(2).mT
        return tokens + self.head(nn.functional.layer_norm(tokens, [8]))


MODULES = {
    "resnet": (CASES["residual_network"].module, RESNET),
    "branching": (Branching, ["batch", 3, 12, 12]),
    "hazards": (CASES["residual_hazards"].module, [1, 4, 6, 7]),
    "conv1d": (CASES["conv1d"].module, [1, 4, 11]),
    "conv3d": (CASES["conv3d"].module, [1, 4, 5, 7, 6]),
}


@pytest.mark.parametrize("precision", ["int8", "bf16"])
@pytest.mark.parametrize("name", MODULES)
def test_a_build_rounds_as_its_simulation(name, precision, make, noise):
    factory, shape = MODULES[name]
    made = make(factory(), shape, precision=precision)
    x = noise(3 if shape[0] == "batch" else 1, *shape[1:]).clip(-2, 2)
    for actual, simulated, exact in zip(made.run(x), made.simulate(x), made.eager(x), strict=True):
        rounding = np.linalg.norm(simulated - exact)
        assert 0 < rounding < 0.1 * np.linalg.norm(exact)
        assert np.linalg.norm(actual - simulated) < 0.5 * rounding


def test_a_residual_network_stays_in_int8_through_pooling_and_sums(make):
    made = make(CASES["residual_network"].module(), RESNET, precision="int8")
    assert [run.output.dtype for run in made.runs] == ["uint8"] * 6 + ["float32"]
    assert [run["other"].dtype for run in made.runs if "other" in run.args] == ["uint8"] * 2
    assert made.ops.count("mkldnn::quantize") == 1 and "mkldnn::dequantize" not in made.ops
    assert next(n for n in made.graph.nodes if n.op == "max_pool").output.dtype == "uint8"


def test_a_concatenation_is_in_int8_and_a_token_stream_is_not(make):
    made = make(Branching(), [1, 3, 12, 12], precision="int8")
    assert next(n for n in made.graph.nodes if n.op == "cat").output.dtype == "uint8"
    assert made.runs[-1]["other"].dtype == "float32"
    assert made.runs[-1]["other"].producer.op != "mkldnn::dequantize"


@pytest.mark.parametrize(("precision", "dtype"), [("int8", "int8"), ("bf16", "int16")])
def test_only_narrow_weights_are_stored(precision, dtype, make):
    made = make(CASES["residual_network"].module(), RESNET, precision=precision)
    arrays = load_file(made.build.folder / "weights.safetensors")
    assert {array.dtype.name for array in arrays.values() if array.ndim > 1} == {dtype}
    assert arrays["stem.0.weight"].shape == (8, 3, 3, 3)
    assert made.build.info.precision == precision


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(6, 6)

    def forward(self, x):
        return self.linear(self.linear(x)), x[:1] * self.linear.weight


@pytest.mark.parametrize("precision", ["int8", "bf16"])
def test_another_reader_of_a_weight_keeps_it_exact(precision, make, noise):
    made, x = make(Tied(), [2, 6], precision=precision), noise(2, 6)
    (layers, product), expected = made.run(x), made.eager(x)
    assert max_error(layers, expected[0]) < 0.05
    np.testing.assert_array_equal(product, expected[1])


@pytest.mark.parametrize("scheme", [None, "ncnn"])
def test_int8_needs_a_scheme_that_has_kernels(scheme, tmp_path):
    graph = CASES["residual_network"].graph()
    graph.scheme = scheme
    with pytest.raises(
        InputError, match="with `scheme: affine`" if scheme else "a quantized graph"
    ):
        build("mkldnn", graph, tmp_path, **({} if scheme else {"precision": "int8"}))


def test_bf16_is_warned_about_exactly_on_a_cpu_without_it(tmp_path):
    context = Context(tmp_path)
    run_stage("mkldnn", CASES["conv2d"].graph(), context, precision="bf16")
    flags = torch.cpu.get_capabilities()
    native = onednn.has_kernels("bf16") and any(flags[name] for name in flags if "bf16" in name)
    assert any("no bf16" in warning for warning in context.warnings) != native


@pytest.mark.parametrize(
    ("shape", "products"), [([8], 0), ([1, 1, 8], 0), ([5, 1], 0), ([5, 8], 1)]
)
def test_a_quantizer_takes_in_gains_along_one_axis(shape, products, make, noise):
    class Smoothed(nn.Module):
        def __init__(self):
            super().__init__()
            self.gains, self.linear = nn.Parameter(torch.rand(shape) + 0.5), nn.Linear(8, 4)

        def forward(self, x):
            y = x.tanh()
            return self.linear(y * self.gains), y

    made, x = make(Smoothed(), [2, 5, 8], precision="int8"), noise(2, 5, 8)
    assert made.ops.count("mul") == products
    assert max_error(made.run(x)[0], made.simulate(x)[0]) < 1e-5
