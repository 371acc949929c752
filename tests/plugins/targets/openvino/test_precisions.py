import os
import platform

import numpy as np
import pytest
from torch import nn

from modelpress.api import InputError, execute, load_graph
from modelpress.testing import build
from modelpress_plugins.targets.openvino.runtime import Session
from tests.plugins.targets.onnx import checks
from tests.plugins.targets.onnx.checks import MOBILE, PERCEPTRON, RESNET, in_this_process  # noqa: F401
from tests.zoo import CASES, Case, max_error
from tests.zoo.case import SideBySide

pytestmark = pytest.mark.usefixtures("in_this_process")


def test_a_residual_network_is_int8_with_its_sums_fused(tmp_path):
    built = build("openvino", checks.quantized(RESNET, tmp_path), tmp_path)
    ops = Session(built.folder / "model.xml", "f32", 1).compiled.get_runtime_model().get_ops()
    facts = [{name: fact.astype(str) for name, fact in op.get_rt_info().items()} for op in ops]
    convolutions = [fact for fact in facts if fact["layerType"] == "Convolution"]
    assert [fact["runtimePrecision"] for fact in convolutions] == ["u8"] * 5
    assert sum("(add)" in fact["originalLayersNames"] for fact in convolutions) == 2


@pytest.mark.parametrize(
    "case",
    [RESNET, MOBILE, *map(CASES.get, ["conv3d_residual", "dynamic_batch", "dynamic_text"])],
    ids=lambda case: case.name,
)
def test_static_int8_is_as_close_as_its_simulation(case, tmp_path):
    built = build("openvino", checks.quantized(case, tmp_path), tmp_path)
    real, foreseen, _ = checks.errors(built, case)
    assert built.info.precision == "int8"
    assert 0.5 * foreseen < real < min(0.1, 1.3 * foreseen)


@pytest.mark.parametrize(("options", "precision", "share"), checks.UNCALIBRATED, ids=str)
def test_uncalibrated_schemes_are_small_and_as_simulated(options, precision, share, tmp_path):
    built = build("openvino", checks.quantized(PERCEPTRON, tmp_path, **options), tmp_path)
    real, foreseen, apart = checks.errors(built, PERCEPTRON)
    assert built.info.precision == precision
    assert real < 0.2 and apart < 0.2 * foreseen
    weights = sum(parameter.nbytes for parameter in PERCEPTRON.module().parameters())
    assert (built.folder / "model.bin").stat().st_size < share * weights


@pytest.mark.parametrize(
    "case",
    [RESNET, MOBILE, *map(CASES.get, ["dynamic_text", "nested_branches", "lstm_stacked"])],
    ids=lambda case: case.name,
)
def test_bf16_is_as_close_as_its_simulation(case, tmp_path):
    built = build("openvino", case.graph(), tmp_path, precision="bf16")
    real, foreseen, _ = checks.errors(built, case)
    assert built.info.precision == "bf16"
    assert real < 2 * foreseen and 1e-4 < foreseen < 0.05


def test_int8_attention_is_as_simulated(tmp_path):
    case = Case("attention", "int8", Attention, [[2, 40, 64]])
    graph = checks.quantized(case, tmp_path, budget=None)
    plain = build("openvino", graph, tmp_path / "plain")
    built = build("openvino", graph, tmp_path / "rounded", int8_attention=True)
    ops = [[node.op for node in load_graph(b.simulation_folder).nodes] for b in (plain, built)]
    assert ops[1].count("fake_quantize") == ops[0].count("fake_quantize") + 2
    real, foreseen, apart = checks.errors(built, case)
    assert real < 0.05 and apart < 0.5 * foreseen
    assert not checks.misses(built, case)


def test_int8_attention_needs_ranges(tmp_path):
    with pytest.raises(InputError, match="int8_attention needs calibrated ranges"):
        build("openvino", PERCEPTRON.graph(), tmp_path, int8_attention=True)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.projections = nn.ModuleList(nn.Linear(64, 64) for _ in range(3))

    def forward(self, x):
        heads = (layer(x).unflatten(2, (4, 16)).transpose(1, 2) for layer in self.projections)
        return nn.functional.scaled_dot_product_attention(*heads)


def loud_layers():
    """Weights that fill their range, so that any pairing but the expected one saturates."""
    layers = [nn.Conv2d(12, 12, 3, groups=groups) for groups in (1, 2, 4, 6, 12)]
    layers += [nn.Conv2d(12, 8, 1), nn.Linear(6, 8)]
    for layer in layers:
        nn.init.constant_(layer.weight, 1.0).data[:, ::2][:, ::2] = 0.05
        layer.weight.data[:, 3::4] = 0.05
    return SideBySide(layers)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 kernels saturate")
@pytest.mark.parametrize("portable", [True, False])
def test_only_portable_weights_are_safe_without_vnni(portable, tmp_path):
    case = Case("loud", "int8", loud_layers, [[1, 12, 6, 6]])
    built = build("openvino", checks.quantized(case, tmp_path, portable=portable), tmp_path)
    code = (
        "import sys, numpy, modelpress\n"
        "outputs = modelpress.load(sys.argv[1])(numpy.full((1, 12, 6, 6), 3, 'float32'))\n"
        "numpy.savez(sys.argv[2], *outputs)"
    )
    environment = {**os.environ, "ONEDNN_MAX_CPU_ISA": "AVX2"}
    checks.run_python(code, built.folder, tmp_path / "outputs.npz", env=environment)
    expected = execute(load_graph(built.simulation_folder), [np.full((1, 12, 6, 6), 3, "float32")])
    worst = max(map(max_error, np.load(tmp_path / "outputs.npz").values(), expected))
    assert (worst < 1e-4) == portable
