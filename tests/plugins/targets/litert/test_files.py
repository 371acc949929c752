"""What an app finds in model.tflite."""

import re

import numpy as np
import pytest
import torch
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from torch import nn

import modelpress
from modelpress.api import execute, load_graph
from tests.plugins.targets.litert.files import codes_in, operators_in, size_of
from tests.plugins.targets.onnx.checks import MOBILE, PERCEPTRON, source_of
from tests.plugins.targets.pnnx.builds import RESNET, case_of
from tests.zoo import CASES, assert_matches, max_error


def signature_of(built):
    return Interpreter(str(built.folder / "model.tflite")).get_signature_runner("serving_default")


def test_a_resnet_has_fused_activations_and_no_other_operators_than_it_needs(write):
    operators = operators_in(write(RESNET.graph()))
    assert " ".join(operator.code for operator in operators) == (
        "TRANSPOSE CONV_2D PAD MAX_POOL_2D CONV_2D CONV_2D ADD PAD CONV_2D CONV_2D ADD "
        "MEAN RESHAPE FULLY_CONNECTED"
    )
    names = [op.inputs[1].name.decode() for op in operators if op.code == "CONV_2D"]
    assert [name.rpartition(".")[0] for name in names] == [
        *("stem.0", "same.0", "same.3", "down.0", "shortcut.0")
    ]
    assert operators[5].output.name.startswith(b"same.3/")


class Mixed(nn.Module):
    """What lies between the convolutions of U-Nets, ConvNeXt and detectors."""

    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Conv2d(3, 8, 3, padding=1), nn.Conv2d(12, 4, 1)
        self.up = nn.Sequential(nn.ConvTranspose2d(8, 4, 4, 2, 1), nn.GroupNorm(2, 4), nn.PReLU(4))
        self.pointwise = nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 8), nn.GELU())
        self.resize = nn.Sequential(nn.MaxPool2d(3, 2, 1), nn.Upsample(scale_factor=4))

    def forward(self, x):
        x = self.first(x)
        x = x + self.pointwise(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        return self.last(torch.cat([self.up(x), self.resize(x)], 1))


MIXED = case_of(Mixed, [1, 3, 8, 10])


@pytest.mark.parametrize("case", [RESNET, MOBILE, MIXED], ids=lambda case: case.name)
def test_with_channels_last_nothing_is_transposed_and_xnnpack_takes_all(case, write, facts):
    built = write(case.graph(), channels_last=True)
    assert "TRANSPOSE" not in codes_in(built)
    assert facts(case.graph())["left_by_xnnpack"] == []
    assert_matches(modelpress.load(built.folder, 1), case)


def test_what_xnnpack_leaves_is_reported_by_layer(facts):
    case = case_of(
        lambda: nn.Sequential(nn.Conv2d(3, 4, 1), nn.ConstantPad2d(1, 2.0)), [1, 3, 4, 4]
    )
    assert facts(case.graph())["left_by_xnnpack"] == ["PADV2 in 1"]


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1)])
def test_the_signature_has_the_models_names_and_the_layout_that_was_asked_for(order, write):
    case = CASES["dict_output"]
    built = write(case.graph(), channels_last=order[1] == 2)
    (x,), (spec,) = case.trials()[0], built.info.inputs
    outputs = signature_of(built)(**{spec.name: np.ascontiguousarray(x.transpose(order))})
    for name, want in case.module()(torch.from_numpy(x)).items():
        assert max_error(outputs[name], want.detach().permute(order)) < 1e-5


def test_a_dynamic_dimension_is_marked_and_starts_at_its_captured_size(write):
    (details,) = signature_of(write(CASES["dynamic_image"].graph())).get_input_details().values()
    assert list(details["shape_signature"]) == [1, 3, -1, -1]
    assert list(details["shape"]) == [1, 3, 10, 13]


def test_weights_are_aligned_in_the_file(write):
    content = (write(RESNET.graph()).folder / "model.tflite").read_bytes()
    model, start = schema.Model.GetRootAs(content), np.frombuffer(content, np.uint8).ctypes.data
    buffers = [model.Buffers(index) for index in range(1, model.BuffersLength())]
    assert {(buffer.DataAsNumpy().ctypes.data - start) % 16 for buffer in buffers} == {0}


@pytest.mark.parametrize("case", [PERCEPTRON, MOBILE, CASES["gru"]], ids=lambda case: case.name)
def test_fp16_computes_in_float32_from_rounded_weights(case, write, facts):
    built, inputs = write(case.graph(), precision="fp16"), case.trials()[0]
    got = modelpress.load(built.folder, 1)(*inputs)[0]
    assert built.info.precision == "fp16"
    assert max_error(got, execute(load_graph(built.simulation_folder), inputs)[0]) < 1e-5
    assert 1e-6 < max_error(got, source_of(case).run(inputs)[0]) < 2e-3
    assert facts(case.graph(), precision="fp16")["left_by_xnnpack"] == []
    assert case is not PERCEPTRON or size_of(built) < 0.52 * size_of(write(case.graph()))


def test_fp16_keeps_weights_that_it_cannot_hold(write):
    def large():
        layer = nn.Linear(16, 16)
        layer.weight.data *= 1e6
        return layer

    case = case_of(large, [1, 16])
    assert_matches(modelpress.load(write(case.graph(), precision="fp16").folder, 1), case)


@pytest.mark.parametrize(
    ("layer", "code", "version", "because"),
    [
        (lambda: nn.Conv2d(4, 4, 3), "CONV_2D", 1, "its signature, from TensorFlow Lite 2.5"),
        (lambda: nn.Conv2d(4, 4, 3, groups=2), "CONV_2D", 6, "CONV_2D version 6, from .* 2.9"),
        (lambda: nn.Conv2d(4, 4, 3, 1, 0, 2, 4), "DEPTHWISE_CONV_2D", 2, "its signature"),
        (lambda: nn.Linear(6, 2), "FULLY_CONNECTED", 5, "its signature"),
        (nn.GELU, "GELU", 1, "GELU version 1, from TensorFlow Lite 2.9"),
    ],
)
def test_operators_have_the_versions_that_their_use_needs(layer, code, version, because, write):
    built = write(case_of(layer, [1, 4, 6, 6]).graph())
    assert [op.version for op in operators_in(built) if op.code == code] == [version]
    assert built.info.oldest_runtime.package == "ai-edge-litert"
    assert re.match(because, built.info.oldest_runtime.because)
