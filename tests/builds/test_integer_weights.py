"""Integer weights that a plugin sets are used, or refused by op and layer."""

import functools

import numpy as np
import pytest
import torch
from torch import nn

import modelpress
from modelpress.api import Context, QuantizedWeight, UnsupportedOp, Written, execute, simulated
from modelpress.host.declarations import Stage
from modelpress.options import Options
from modelpress.runner.stages.calling import call_stage
from modelpress.testing import import_graph, model_of
from tests.plugins.targets.pnnx.builds import plugin_rules

STATIC = {
    "onnx": "affine",
    "openvino": "affine",
    "mkldnn": "affine",
    "ncnn": "ncnn",
    "litert": "litert",
}


class Product(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(8, 8))

    def forward(self, x):
        return self.weight @ x


class Branch(nn.Linear):
    def forward(self, x):
        return nn.functional.linear(x, self.weight) if bool(x.sum() > 0) else x


MODULES = {
    "embedding": (lambda: nn.Embedding(8, 8), {"shape": [1, 3], "dtype": "int64"}),
    "matmul": (Product, [8, 3]),
    "transposed": (lambda: nn.ConvTranspose2d(4, 4, 2), [1, 4, 3, 3]),
    "branch": (lambda: Branch(8, 8), [2, 8]),
    "linear": (lambda: nn.Linear(8, 8), [2, 8]),
}


@functools.cache
def imported(name):
    factory, spec = MODULES[name]
    mode = "script" if name == "branch" else "trace"
    return import_graph(model_of(nn.Sequential(factory()).eval(), [spec]), mode=mode)


def planted(name, scheme, scales=None, ranges=True, **form):
    graph = imported(name).copy()
    graph.scheme = scheme
    (weight,) = [value for value in graph.constants() if value.rank > 1]
    integers = np.rint(weight.data * 8).clip(-7, 7).astype(np.int8)
    scale = np.full(scales or len(integers), 1 / 8, np.float32)
    weight.quantized = QuantizedWeight(integers, scale, **form)
    for value in graph.inputs if ranges else ():
        value.range = (-4.0, 4.0)
    return graph


@pytest.mark.parametrize("op", ["embedding", "matmul"])
def test_integers_on_another_op_are_refused(op, target, write):
    message = rf"(?s){target} cannot express aten::{op} \(layer '0'\).*integer weights.*in float"
    with pytest.raises(UnsupportedOp, match=message):
        write(target, planted(op, STATIC.get(target, "affine")))


def test_integers_without_a_scheme_are_refused(target, write):
    with pytest.raises(UnsupportedOp, match=r"linear \(layer '0'\).*`graph.scheme`"):
        write(target, planted("linear", None))


@pytest.mark.parametrize("target", STATIC)
@pytest.mark.parametrize(
    ("name", "form", "cause"),
    [
        ("transposed", {}, "transposed convolution"),
        ("branch", {}, "inside a branch"),
        ("linear", {"bits": 4}, "4 bits"),
        ("linear", {"scales": (8, 2)}, "scales by group"),
        ("linear", {"axis": 1}, "along axis 0"),
        ("linear", {"ranges": False}, "has no `range`"),
    ],
)
def test_integers_that_no_int8_kernel_takes_are_refused(name, form, cause, target, write):
    with pytest.raises(UnsupportedOp, match=rf"\(layer '0'\).*{cause}"):
        write(target, planted(name, STATIC[target], **form))


@pytest.mark.parametrize("target", ["onnx", "openvino"])
def test_grouped_integers_are_refused_under_the_dynamic_scheme(target, write):
    with pytest.raises(UnsupportedOp, match="scales by group"):
        write(target, planted("linear", "dynamic", scales=(8, 2)))


@pytest.mark.parametrize("target", ["onnx", "openvino"])
@pytest.mark.parametrize("name", ["transposed", "branch"])
def test_integers_that_are_only_stored_work_in_any_layer(name, target, write):
    graph = planted(name, "weights")
    x = np.ones(graph.inputs[0].shape, np.float32)
    (actual,) = modelpress.load(write(target, graph))(x)
    np.testing.assert_allclose(actual, execute(simulated(graph), [x])[0], atol=1e-5)


def test_a_plugins_own_rule_may_use_them(write):
    def embedding(onnx, node):
        weight = node["weight"].quantized
        rows = onnx.cast(onnx.Gather(weight.integers, node["indices"]), "float32")
        return onnx.Mul(rows, weight.scale[0])

    graph, ids = planted("embedding", "weights"), np.int64([[1, 2, 7]])
    with plugin_rules("onnx", {"embedding": embedding}):
        (actual,) = modelpress.load(write("onnx", graph))(ids)
    np.testing.assert_array_equal(actual, execute(simulated(graph), [ids])[0])


def test_float_weights_that_are_asked_for_are_no_error(write):
    write("mkldnn", planted("embedding", "affine"), precision="fp32")


def ignoring(graph, options, context):
    return Written("theirs")


def test_a_third_party_target_cannot_drop_them_silently(tmp_path):
    stage = Stage(name="theirs", takes="graph", gives="build", run=f"{__name__}:ignoring")
    context = Context(tmp_path)
    call_stage(stage, planted("linear", "affine"), Options(), context)
    assert "has the quantized graph's float weights" in context.warnings[0]
    with pytest.raises(UnsupportedOp, match="theirs cannot express aten::embedding"):
        call_stage(stage, planted("embedding", "affine"), Options(), context)
