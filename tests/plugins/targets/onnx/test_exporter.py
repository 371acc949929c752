"""What goes to torch's exporter is checked, and a refusal advises only what works."""

import pytest
import torch

import modelpress
from modelpress.api import UnsupportedOp
from modelpress.testing import build, import_graph, model_of
from modelpress_plugins.targets.onnx.fallback import fallback
from modelpress_plugins.targets.onnx.writing import blame
from tests.plugins.targets.onnx.checks import in_this_process  # noqa: F401
from tests.plugins.targets.pnnx.builds import plugin_rules
from tests.zoo.bug_reports import REPORTED
from tests.zoo.case import Function, max_error

pytestmark = pytest.mark.usefixtures("in_this_process")


def test_an_op_that_the_exporter_gets_wrong_is_refused(tmp_path):
    """It drops the reduction of a mean."""
    with (
        plugin_rules("onnx", {"aten::scatter_reduce.two": fallback}),
        pytest.raises(UnsupportedOp, match=r"scatter_reduce.two \(layer .* gets it wrong"),
    ):
        build("onnx", REPORTED["scatter_duplicates"].graph(), tmp_path)


@pytest.mark.slow
def test_outputs_that_nothing_reads_may_differ(tmp_path):
    """An embedding bag has three more, for its gradient."""
    model = model_of(torch.nn.EmbeddingBag(5, 3), [{"shape": [2, 4], "dtype": "int64"}])
    run, inputs = (
        modelpress.load(build("onnx", import_graph(model), tmp_path).folder),
        model.random_inputs(),
    )
    assert max_error(run(*inputs)[0], model.run(inputs)[0]) < 1e-6


def test_a_reduction_names_the_opset_that_it_needs(tmp_path):
    with pytest.raises(UnsupportedOp, match="Set the stage's opset to 18"):
        build("onnx", REPORTED["scatter_duplicates"].graph(), tmp_path, opset=17)


@pytest.mark.parametrize(("rows", "offered"), [(3, "mkldnn or onnx"), ("rows", "mkldnn")])
def test_onnx_is_offered_only_if_it_can_build_the_graph(rows, offered, tmp_path):
    graph = import_graph(model_of(Function(torch.linalg.inv), [[2, rows, rows]]))
    with pytest.raises(UnsupportedOp, match=f"or use the {offered} target"):
        build("ncnn", graph, tmp_path)


def test_a_long_complaint_keeps_its_reason():
    complaint = (
        f"Exception from src/core.cpp:117:\nWhile validating {'x' * 900}:\nNo default output"
    )
    message = str(blame("openvino", {}, "OpenVINO", complaint))
    assert "(While validating" in message and "No default output)" in message
