import zipfile

import numpy as np
import pytest
import torch

import modelpress
from modelpress.api import Builder, Context, Graph, TensorType, UnsupportedOp
from modelpress.ops.registry import traits
from modelpress.testing import build, run_stage
from modelpress_plugins.pnnx import PnnxModel
from tests.plugins.targets.pnnx.builds import RESNET, operators_in, plugin_rules, script_of
from tests.zoo import CASES, assert_matches

REFUSED = {
    "data_dependent_branch": "aten::if",
    "inplace_scripted": "aten::if",
    "nested_branches": "aten::if",
    "while_loop": "aten::(if|loop)",
    "loop_appends": "aten::sequence",
}


@pytest.mark.parametrize("name", [name for name in CASES if name not in REFUSED])
def test_the_files_and_the_script_both_compute_the_model(name, tmp_path):
    folder = build("pnnx", CASES[name].graph(), tmp_path).folder
    assert_matches(modelpress.load(folder), CASES[name])
    assert_matches(script_of(folder), CASES[name])


@pytest.mark.parametrize("name", REFUSED)
def test_control_flow_is_refused_by_op_and_layer(name, tmp_path):
    with pytest.raises(UnsupportedOp, match=f"pnnx cannot express {REFUSED[name]} .layer '"):
        build("pnnx", CASES[name].graph(), tmp_path)


def test_the_same_graph_gives_the_same_bytes(tmp_path):
    first, second = (build("pnnx", RESNET.graph(), tmp_path / name).folder for name in "ab")
    assert all(path.read_bytes() == (second / path.name).read_bytes() for path in first.iterdir())


def test_a_quantized_graph_is_written_in_float_with_a_warning(tmp_path):
    graph, context = RESNET.graph(), Context(tmp_path)
    graph.scheme = "affine"
    assert run_stage("pnnx", graph, context).precision == "fp32"
    assert "pnnx has no int8" in context.warnings[0]


def test_a_plugin_adds_a_rule_for_an_op(tmp_path):
    graph = Graph()
    x = graph.add_input("x", TensorType("float32", (1, 3)))
    graph.outputs, graph.output_names = [Builder(graph).op("aten::sinc", self=x)], ["output"]

    def sinc(pnnx, node):
        angle = pnnx.expression("mul({},{})", node["self"], np.pi)
        return pnnx.expression("div(sin({}),{})", angle, angle)

    with plugin_rules("pnnx", {"aten::sinc": sinc}):
        folder = build("pnnx", graph, tmp_path).folder
    assert "aten::sinc" not in [operator.type for operator in operators_in(folder)]
    data = torch.tensor([[0.3, -1.2, 2.5]])
    assert np.allclose(modelpress.load(folder)(data)[0], data.sinc(), atol=1e-6)


PLUGIN = """
import torch
from modelpress.api import hookimpl


@hookimpl
def modelpress_op_traits():
    torch.library.define("late::twice", "(Tensor x) -> Tensor")
    torch.library.impl("late::twice", "cpu", lambda x: 2 * x)
    return []
"""


def test_a_plugins_operator_is_registered_before_a_file_needs_it(project):
    lines = ["7767517", "3 2", "pnnx.Input i 0 1 0", "late::twice t 1 1 0 1", "pnnx.Output o 1 0 1"]
    param, bin = project.write("late.param", "\n".join([*lines, ""])), project.folder / "late.bin"
    zipfile.ZipFile(bin, "w").close()
    project.add_plugin("late", PLUGIN)
    traits.cache_clear()
    try:
        assert PnnxModel(param, bin)(np.ones(1, np.float32))[0].tolist() == [2.0]
    finally:
        traits.cache_clear()
