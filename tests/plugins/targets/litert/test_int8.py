import numpy as np
import pytest
import torch
from torch import nn

import modelpress
from modelpress.api import (
    InputError,
    StageError,
    compute_in_float,
    execute,
    is_quantized,
    simulated,
)
from modelpress.testing import build
from tests.aten.test_fake_quantizers import imported
from tests.plugins.targets.litert.files import (
    FLOAT32,
    INT8,
    INT32,
    codes_in,
    operators_in,
    probed_errors,
    size_of,
)
from tests.plugins.targets.onnx import checks
from tests.plugins.targets.pnnx.builds import RESNET, case_of
from tests.zoo import CASES

LAYERS = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 0}
SAME_SCALE = ("CONCATENATION", "MAX_POOL_2D", "PAD", "RESHAPE", "TRANSPOSE", "RESIZE_BILINEAR")


def layers_of_rank(rank):
    Conv, Pool = getattr(nn, f"Conv{rank}d"), getattr(nn, f"MaxPool{rank}d")
    return nn.Sequential(
        *(Conv(4, 8, 3, padding=1), nn.ReLU(), Pool(2), Conv(8, 8, 3, 1, 1, groups=2)),
        *(nn.LeakyReLU(0.1), Conv(8, 8, 1), nn.Tanh(), Conv(8, 4, 1)),
    )


def resizing():
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 1), nn.Upsample(scale_factor=2), nn.Conv2d(8, 8, 3), nn.Hardsigmoid()),
        *(nn.Upsample(scale_factor=2, mode="bilinear"), nn.Conv2d(8, 4, 1)),
    )


WHOLLY_INT8 = [
    RESNET,
    checks.MOBILE,
    case_of(resizing, [1, 3, 6, 5]),
    *(case_of(lambda r=r: layers_of_rank(r), [1, 4, *[6] * r]) for r in (1, 3)),
]
PARTLY_INT8 = [
    checks.PERCEPTRON,
    *map(CASES.get, ("transformer_encoder", "dynamic_text", "conv_activations", "conv2d")),
    *map(CASES.get, ("conv_transpose2d", "residual_hazards", "shared_weights", "dynamic_image")),
]


@pytest.fixture
def quantized(tmp_path):
    return lambda case, **options: checks.quantized(case, tmp_path, scheme="litert", **options)


def grid_of(tensor):
    return list(tensor.quantization.scale), list(tensor.quantization.zeroPoint)


@pytest.mark.parametrize("case", WHOLLY_INT8, ids=lambda case: case.name)
def test_every_operator_follows_the_specification(case, quantized, write, facts):
    graph = quantized(case)
    first, *inner, last = operators_in(write(graph.copy(), channels_last=True))
    assert first.code == "QUANTIZE" and last.output.type == FLOAT32
    inner = inner[: [*(op.code for op in inner), "DEQUANTIZE"].index("DEQUANTIZE")]
    assert {op.output.type for op in inner} == {INT8}
    for op in inner:
        if op.code in SAME_SCALE:
            assert all(grid_of(x) == grid_of(op.output) for x in op.inputs if x.type == INT8)
        if op.code == "LOGISTIC":
            assert grid_of(op.output) == ([1 / 256], [-128])
        if op.code in LAYERS:
            x, weight, bias = op.inputs
            assert (x.type, weight.type, bias.type) == (INT8, INT8, INT32) and op.version >= 3
            assert weight.quantization.quantizedDimension == LAYERS[op.code]
            assert weight.data.view(np.int8).min() >= -127
            assert not any(grid_of(weight)[1] + grid_of(bias)[1])
            products = x.quantization.scale * weight.quantization.scale
            np.testing.assert_allclose(bias.quantization.scale, products, rtol=1e-6)
    found = facts(graph)
    assert found["left_by_xnnpack"] == [] and found["macs_in_int8"] == "100%"
    assert found["computed_in_float"] == []


@pytest.mark.parametrize("case", WHOLLY_INT8 + PARTLY_INT8, ids=lambda case: case.name)
def test_the_build_computes_what_it_simulates(case, quantized, write):
    built = write(quantized(case))
    real, foreseen, distance = checks.errors(built, case)
    assert built.info.precision == "int8" and 1e-4 < real < 0.1
    assert real < 1.25 * foreseen and distance < foreseen
    assert max(probed_errors(built, case)) < 0.03


def test_quantize_simulates_the_rounding_of_every_result(quantized, write):
    graph = quantized(RESNET)
    inputs = checks.source_of(RESNET).random_inputs(1)
    (judged,), (exact,) = execute(simulated(graph), inputs), execute(graph, inputs)
    (real,) = modelpress.load(write(graph).folder, 1)(*inputs)
    assert np.linalg.norm(real - judged) < 0.5 * np.linalg.norm(real - exact)


def test_a_layer_in_float_keeps_int8_weights_and_is_reported(quantized, write, facts):
    case = case_of(lambda: nn.Sequential(*(nn.Conv2d(64, 64, 3) for _ in range(3))), [1, 64, 7, 7])
    graph = quantized(case)
    compute_in_float(graph, [node for node in graph.nodes if node.layer == "0"])
    assert facts(graph.copy()) == {
        "left_by_xnnpack": [],
        "macs_in_int8": "29%",
        "computed_in_float": ["0"],
    }
    built = write(graph)
    assert size_of(built) < 0.27 * size_of(write(case.graph()))
    real, _, distance = checks.errors(built, case)
    assert distance < real < 0.05


def test_an_embedding_table_stays_int8(quantized, write):
    ids = {"shape": [1, 3], "dtype": "int64"}
    case = case_of(lambda: nn.Sequential(nn.Embedding(500, 64), nn.Linear(64, 4)), ids)
    built = write(quantized(case))
    assert codes_in(built)[0] == "GATHER" and size_of(built) < 0.3 * size_of(write(case.graph()))


def test_scores_may_exceed_what_calibration_saw(quantized, write):
    def summing():
        layer = nn.Linear(16, 1, bias=False)
        nn.init.ones_(layer.weight)
        return layer

    graph = quantized(case_of(summing, [1, 16]))
    beyond = 1.8 * graph.outputs[0].range[1]
    (score,) = modelpress.load(write(graph).folder, 1)(np.full((1, 16), beyond / 16, np.float32))
    assert score.item() == pytest.approx(beyond, rel=0.03)


def test_channels_without_weights_keep_their_bias(quantized, write):
    def faded():
        layer = nn.Conv2d(3, 4, 1)
        layer.weight.data[:2] *= torch.tensor([0, 1e-12]).view(2, 1, 1, 1)
        return layer

    case = case_of(faded, [1, 3, 4, 4])
    built = write(quantized(case))
    assert checks.errors(built, case)[0] < 0.03 and "DEQUANTIZE" not in codes_in(built)[:3]


def test_smoothing_puts_no_float_between_integers(quantized, facts):
    def uneven():
        model = checks.MobileNetwork()
        for layer in (model.stem[0], model.block[0], model.block[2]):
            layer.weight.data[::2] /= 20
        return model

    graph = quantized(case_of(uneven, [1, 3, 14, 14]), smoothing=0.5)
    assert facts(graph)["computed_in_float"] == []


@pytest.mark.parametrize("kind", ["fused_observers", "learnable"])
def test_a_model_that_learned_its_scales_keeps_them(kind, write):
    graph = imported(kind)[1]
    layers = [op for op in operators_in(write(graph)) if op.code in ("CONV_2D", "FULLY_CONNECTED")]
    for operator, node in zip(layers, filter(is_quantized, graph.nodes), strict=True):
        x, weight, _ = operator.inputs
        assert (x.type, weight.type, operator.output.type) == (INT8, INT8, INT8)
        assert grid_of(x)[0] == [np.float32(node["input"].producer["scale"])]
        assert grid_of(weight)[0] == list(node["weight"].quantized.scale)


def test_weights_that_could_overflow_a_kernel_are_computed_in_float(facts):
    """Its first layers have channels with several weights of -128, and its head has none."""
    assert facts(imported("per_tensor")[1])["computed_in_float"] == ["stem.0", "block.0"]


def test_the_scheme_and_the_target_go_only_with_each_other(quantized, write, tmp_path):
    with pytest.raises(InputError, match=r"litert cannot use .*`scheme: affine`.*`scheme: litert`"):
        write(checks.quantized(RESNET, tmp_path))
    for target in ("onnx", "openvino", "ncnn", "mkldnn"):
        with pytest.raises((InputError, StageError), match=rf"{target} cannot .*`scheme: litert`"):
            build(target, quantized(RESNET), tmp_path / target)
