import numpy as np
import pytest
import torch

import modelpress
from modelpress.api import Builder, Graph, ModuleCall, TensorType, UnsupportedOp, hookimpl
from modelpress.host.registry import registry
from modelpress.testing import build, import_graph, model_of
from tests.plugins.targets.onnx.checks import in_this_process  # noqa: F401
from tests.plugins.targets.onnx.programs import PROGRAMS
from tests.plugins.targets.onnx.variants import FAMILIES, graph_of, wrong_nodes
from tests.zoo import CASES, assert_matches
from tests.zoo.case import Function

pytestmark = pytest.mark.usefixtures("in_this_process")


@pytest.mark.parametrize("case", [*CASES.values(), *PROGRAMS.values()], ids=lambda case: case.name)
def test_matches_pytorch(case, tmp_path):
    assert_matches(modelpress.load(build("onnx", case.graph(), tmp_path).folder, 1), case)


@pytest.mark.parametrize(("opset", "dynamic"), [(13, True), (17, False), (21, True), (25, False)])
@pytest.mark.parametrize("family", FAMILIES)
def test_every_variant_of_an_op(family, opset, dynamic, tmp_path):
    graph, inputs = graph_of(FAMILIES[family](), dynamic)
    built = build("onnx", graph.copy(), tmp_path, opset=opset)
    assert wrong_nodes(graph, inputs, modelpress.load(built.folder, 1)) == []


def test_an_op_without_a_rule_keeps_its_dynamic_sizes(tmp_path):
    module = Function(lambda x: x.sort(1).values)
    graph = import_graph(model_of(module, [["rows", "columns"]], {"rows": 2, "columns": 3}))
    x = np.random.default_rng(0).normal(size=(1, 7)).astype("float32")
    (result,) = modelpress.load(build("onnx", graph, tmp_path).folder)(x)
    assert np.array_equal(result, np.sort(x, 1))


def bessel():
    graph = Graph()
    x = graph.add_input("x", TensorType("float32", (3,)))
    builder = Builder(graph, scope=[ModuleCall("head.decode", "Decode")])
    graph.outputs = [builder.op("aten::special_bessel_j0", self=x)]
    graph.output_names = ["output"]
    return graph


def test_an_op_that_nobody_exports_is_refused_by_layer(tmp_path):
    with pytest.raises(UnsupportedOp, match=r"aten::special_bessel_j0 \(layer 'head.decode'\)"):
        build("onnx", bessel(), tmp_path)


def test_an_op_without_a_kernel_is_refused_by_layer(tmp_path):
    module = torch.nn.Sequential(torch.nn.ConvTranspose2d(2, 2, 3)).double()
    graph = import_graph(model_of(module, [np.zeros((1, 2, 5, 5))]))
    with pytest.raises(UnsupportedOp, match=r"layer '0'\): ONNX Runtime refuses it"):
        build("onnx", graph, tmp_path)


@pytest.mark.parametrize("target", ["onnx", "openvino"])
def test_a_plugin_adds_a_rule(target, tmp_path):
    def series(onnx, node):
        x = node["self"]
        return onnx.Sub(np.float32(1), onnx.Div(onnx.Mul(x, x), np.float32(4)))

    class Plugin:
        @hookimpl
        def modelpress_lowering_rules(self, target):
            return {"aten::special_bessel_j0": series} if target == "onnx" else None

    name = registry().manager.register(Plugin())
    try:
        built = build(target, bessel(), tmp_path)
    finally:
        registry().manager.unregister(name=name)
    x = torch.tensor([0.0, 0.1, -0.15])
    assert np.allclose(modelpress.load(built.folder)(x)[0], torch.special.bessel_j0(x), atol=1e-4)
