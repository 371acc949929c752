import numpy as np
import pytest
import torch
from torch import nn

import modelpress
from modelpress.api import UnsupportedOp, execute, simulated
from modelpress.testing import build
from tests.plugins.targets.onnx import checks
from tests.plugins.targets.onnx.checks import (  # noqa: F401
    MOBILE,
    PERCEPTRON,
    RESNET,
    in_this_process,
    kernels,
)
from tests.zoo import CASES, Case

pytestmark = pytest.mark.usefixtures("in_this_process")

FIXED = Case("fixed", "int8", checks.perceptron, [[1, 5, 64]])


def test_a_residual_network_never_leaves_int8(tmp_path):
    found = kernels(build("onnx", checks.quantized(RESNET, tmp_path), tmp_path))
    assert (found["QLinearConv"], found["QLinearAdd"], found["QGemm"]) == (5, 2, 1)
    assert (found["QuantizeLinear"], found["DequantizeLinear"]) == (1, 0)


class DeepBelowZero(nn.Module):
    """One channel of the residual branch lies far below all that the ReLU lets through."""

    def __init__(self, depth):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.branch, self.head = (
            nn.Conv2d(8, 8, 1),
            nn.Conv2d(8, 8, 1),
            nn.Linear(288, 8),
        )
        self.branch.bias.data[0] = -depth

    def forward(self, x):
        x = self.first(x).relu()
        return self.head((self.branch(x) + x).relu().flatten(1))


def test_what_a_relu_discards_after_a_sum_costs_no_steps(tmp_path):
    def error(depth):
        case = Case("deep", "int8", lambda: DeepBelowZero(depth), [[1, 8, 6, 6]])
        folder = tmp_path / str(depth)
        graph = checks.quantized(case, folder)
        built = build("onnx", graph, folder, int8_layers="all")
        assert kernels(built)["QLinearAdd"] == 1
        return checks.errors(built, case)[0]

    assert error(500) == pytest.approx(error(10), rel=0.05)


@pytest.mark.parametrize(
    "case",
    [RESNET, MOBILE, *map(CASES.get, ["conv3d_residual", "shared_weights", "dynamic_text"])],
    ids=lambda case: case.name,
)
def test_static_int8_computes_what_its_simulation_does(case, tmp_path):
    built = build("onnx", checks.quantized(case, tmp_path), tmp_path)
    real, foreseen, apart = checks.errors(built, case)
    assert built.info.precision == "int8"
    assert real < 0.1 and apart < 0.5 * foreseen


@pytest.mark.parametrize(("options", "precision", "share"), checks.UNCALIBRATED, ids=str)
def test_uncalibrated_schemes_are_small_and_as_simulated(options, precision, share, tmp_path):
    built = build("onnx", checks.quantized(PERCEPTRON, tmp_path, **options), tmp_path)
    real, foreseen, apart = checks.errors(built, PERCEPTRON)
    assert built.info.precision == precision
    assert real < 0.2 and apart < 0.2 * foreseen
    assert checks.size(built) < share * checks.size(
        build("onnx", PERCEPTRON.graph(), tmp_path / "f")
    )


@pytest.mark.parametrize(
    ("options", "kernel"),
    [
        ({"scheme": "affine"}, "MatMulIntegerToFloat"),
        ({"scheme": "dynamic"}, "MatMulIntegerToFloat"),
        ({"scheme": "weights", "bits": 4}, "MatMulNBits"),
    ],
)
@pytest.mark.parametrize("case", [PERCEPTRON, FIXED], ids=lambda case: case.name)
def test_linear_layers_run_in_integer_kernels(case, options, kernel, tmp_path):
    built = build("onnx", checks.quantized(case, tmp_path, **options), tmp_path)
    assert kernels(built)[kernel] == 2


def test_int4_asks_for_an_opset_that_has_it(tmp_path):
    graph = checks.quantized(PERCEPTRON, tmp_path, scheme="weights", bits=4)
    with pytest.raises(UnsupportedOp, match="opset to 21"):
        build("onnx", graph, tmp_path, opset=17)


def test_a_bias_that_dwarfs_its_weights_does_not_overflow(tmp_path):
    def network():
        layer = nn.Conv2d(4, 4, 1)
        with torch.no_grad():
            layer.weight *= 1e-7
        return nn.Sequential(layer, nn.Conv2d(4, 4, 1))

    case = Case("faint", "int8", network, [[1, 4, 5, 5]])
    built = build("onnx", checks.quantized(case, tmp_path), tmp_path)
    assert kernels(built)["QLinearConv"] == 1 and checks.errors(built, case)[0] < 0.01


def test_a_token_gets_the_same_dynamic_result_beside_a_loud_one(tmp_path):
    graph = checks.quantized(PERCEPTRON, tmp_path, scheme="dynamic")
    simulation, source = simulated(graph, dynamic=True), checks.source_of(PERCEPTRON)
    run = modelpress.load(build("onnx", graph, tmp_path).folder)
    (alone,) = source.random_inputs(0)
    together = np.concatenate([alone, 100 * alone, 0 * alone], axis=1)
    (expected,) = source.run([together])
    for compute in (run, lambda x: execute(simulation, [x])):
        (actual,) = compute(together)
        np.testing.assert_allclose(actual[:, :5], compute(alone)[0], atol=1e-5)
        errors = np.linalg.norm(actual - expected, axis=2) / np.linalg.norm(expected, axis=2)
        assert errors.max() < 0.03
