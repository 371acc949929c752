from collections import Counter

import onnx
import onnxruntime
import pytest
import torch
from torch import nn

from modelpress.api import UnsupportedOp
from modelpress.testing import build
from tests.plugins.targets.onnx import checks
from tests.plugins.targets.onnx.checks import MOBILE, PERCEPTRON, RESNET, in_this_process  # noqa: F401
from tests.zoo import CASES, Case

pytestmark = pytest.mark.usefixtures("in_this_process")

FIXED = Case("fixed", "int8", checks.perceptron, [[1, 5, 64]])


def kernels(built):
    """The ops that are left once ONNX Runtime has fused the model."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(built.folder.parent / "fused.onnx")
    onnxruntime.InferenceSession(built.folder / "model.onnx", options)
    return Counter(node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node)


def test_a_residual_network_never_leaves_int8(tmp_path):
    found = kernels(build("onnx", checks.quantized(RESNET, tmp_path), tmp_path))
    assert (found["QLinearConv"], found["QLinearAdd"], found["QGemm"]) == (5, 2, 1)
    assert (found["QuantizeLinear"], found["DequantizeLinear"]) == (1, 0)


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
        ({"scheme": "dynamic"}, "DynamicQuantizeMatMul"),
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
        return nn.Sequential(layer)

    case = Case("faint", "int8", network, [[1, 4, 5, 5]])
    assert checks.errors(build("onnx", checks.quantized(case, tmp_path), tmp_path), case)[0] < 0.01
