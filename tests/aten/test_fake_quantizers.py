"""A model from quantization-aware training becomes int8 with the scales that it learned."""

import functools
import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.ao import quantization as ao
from torch.ao.quantization._learnable_fake_quantize import _LearnableFakeQuantize

import modelpress
from modelpress.api import Context, StageError, execute, is_quantized
from modelpress.cpu import int8_saturates
from modelpress.testing import build, import_graph, model_of, run_stage, split_of
from tests.aten.importing import checked, ops_of
from tests.plugins.targets.onnx.checks import in_this_process  # noqa: F401
from tests.zoo import max_error

pytestmark = pytest.mark.usefixtures("in_this_process")

TARGETS = ("onnx", "openvino", "mkldnn", "pnnx", "ncnn", "litert")


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.quant, self.sum = ao.QuantStub(), torch.ao.nn.quantized.FloatFunctional()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU())
        self.block = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8))
        self.pool, self.head = nn.MaxPool2d(2), nn.Linear(32, 10)
        for part in (self.stem, self.block):
            nn.init.uniform_(part[1].weight, 0.5, 1.5)
            ao.fuse_modules_qat(part, list(dict(part.named_children())), inplace=True)

    def forward(self, x):
        x = self.stem(self.quant(x))
        return self.head(self.pool(self.sum.add_relu(x, self.block(x))).flatten(1))


def plain():
    return nn.Sequential(ao.QuantStub(), nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Conv2d(4, 2, 1))


def learnable():
    made = _LearnableFakeQuantize.with_args
    signed = {"quant_min": -64, "quant_max": 63, "dtype": torch.qint8}
    return ao.QConfig(
        made(observer=ao.MovingAverageMinMaxObserver, quant_min=0, quant_max=255),
        made(observer=ao.MinMaxObserver, qscheme=torch.per_tensor_symmetric, **signed),
    )


KINDS = {
    "fused_observers": (plain, lambda: ao.get_default_qat_qconfig("x86")),
    "batch_norms": (Residual, lambda: ao.get_default_qat_qconfig("x86", version=0)),
    "per_tensor": (Residual, lambda: ao.get_default_qat_qconfig("qnnpack")),
    "learnable": (plain, learnable),
}


def trained(kind, observing=False):
    with torch.random.fork_rng(devices=[]), warnings.catch_warnings(action="ignore"):
        torch.manual_seed(0)
        net, qconfig = (make() for make in KINDS[kind])
        net.qconfig = qconfig
        ao.prepare_qat(net, inplace=True)
        with torch.no_grad():
            for _ in range(3):
                net(torch.randn(16, 3, 6, 6))
    for layer in net.modules():
        if isinstance(layer, _LearnableFakeQuantize):
            layer.enable_param_learning()
    return model_of((net if observing else net.apply(ao.disable_observer)).eval(), [[1, 3, 6, 6]])


@functools.cache
def imported(kind):
    model = trained(kind)
    return model, import_graph(model)


def share_of_equal(run, model):
    """Of the outputs' elements. A sum's last bit can tip a rounding, which moves a few."""
    trials = [model.random_inputs(seed) for seed in range(8)]
    got, want = (np.stack([compute(x)[0] for x in trials]) for compute in (run, model.run))
    return np.isclose(got, want, atol=1e-5).mean(), max_error(got, want)


@pytest.mark.parametrize("kind", KINDS)
def test_every_layer_is_int8_with_its_learned_scales(kind):
    model, graph = imported(kind)
    layers = [node for node in graph.nodes if node.op in ("convolution", "linear")]
    assert graph.scheme == "affine" and all(map(is_quantized, layers))
    assert "batch_norm" not in ops_of(graph)
    for node in layers:
        learned = model.module.get_submodule(node.layer).weight_fake_quant.scale.detach().numpy()
        assert (node["weight"].quantized.scale == learned).all()
    assert share_of_equal(lambda x: execute(graph, x), model)[0] > 0.95


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "kind", [pytest.param(k, marks=[pytest.mark.slow] * (k != "batch_norms")) for k in KINDS]
)
def test_a_build_follows_the_model(kind, target, tmp_path):
    model, graph = imported(kind)
    if not graph.portable and int8_saturates():
        pytest.skip("weights that span all of int8 saturate without VNNI")
    run = modelpress.load(build(target, graph, tmp_path).folder, 1)
    assert run.info.precision == ("fp32" if target == "pnnx" else "int8")
    equal, error = share_of_equal(lambda x: run(*x), model)
    assert equal > 0.95 and error < 0.03


@pytest.mark.slow
def test_validate_allows_for_a_tipped_rounding_and_not_for_a_wrong_scale(tmp_path):
    model, graph = imported("batch_norms")

    def misses(name, factor):
        changed = graph.copy()
        first = next(node for node in changed.nodes if node.op == "fake_quantize")
        first.update(scale=first["scale"] * factor)
        built = build("pnnx", changed, tmp_path / name)
        found = run_stage("validate", [built], Context(tmp_path, model=model), samples=8)
        return found.builds[built.id].misses

    assert misses("tipped", 1.001) == []
    assert "the graph differs from the source" in misses("wrong", 0.5)[0]


def test_quantize_keeps_learned_scales(tmp_path):
    model, graph = imported("fused_observers")
    context = Context(tmp_path, splits={"calibration": split_of(*model.random_inputs())})
    kept = run_stage("quantize", graph, context)
    assert "brings its own scales" in context.warnings[0]
    inputs = model.random_inputs(1)
    assert np.array_equal(execute(kept, inputs)[0], execute(graph, inputs)[0])


def test_torch_export_gives_the_same_integers():
    model, graph = imported("fused_observers")
    traced, exported = (
        [node["weight"].quantized.dequantize().tolist() for node in filter(is_quantized, g.nodes)]
        for g in (graph, import_graph(model, "torch-export"))
    )
    assert traced == exported


@pytest.mark.parametrize("kind", ["fused_observers", "batch_norms"])
def test_observers_that_are_still_on_are_refused(kind):
    with pytest.raises(StageError, match="disable_observer"):
        import_graph(trained(kind, observing=True))


def test_grids_without_a_kernel_are_computed_in_float():
    def rounded(x):
        scales, zeros = torch.tensor([0.1, 0.02, 0.3]), torch.tensor([3, 0, -2], dtype=torch.int32)
        return (
            torch.fake_quantize_per_channel_affine(x, scales, zeros, 1, -8, 7),
            torch.fake_quantize_per_channel_affine(x, scales, zeros + 0.3, 1, -8, 7),
            torch.fake_quantize_per_tensor_affine(x, 0.003, 5, -512, 511),
            torch.fake_quantize_per_tensor_affine(x, x.abs().max() / 100, zeros[0], -128, 127),
        )

    assert checked(rounded).scheme is None
