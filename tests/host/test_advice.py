"""The stages that the host offers, or picks itself, come from the installed declarations."""

import pytest
import torch

from modelpress.api import InputError, UnsupportedOp, write_build
from modelpress.runner.inspection import inspect_path
from modelpress.runner.planning.plan import make_plan
from modelpress.testing import import_graph, model_of

PLUGIN = """
from modelpress.api import Metric, Stage, hookimpl

@hookimpl
def modelpress_stages():
    return [
        Stage(name="wide", takes="graph", gives="build", run="x:y", recommended=True),
        Stage(name="narrow", takes="graph", gives="build", run="x:y"),
        Stage(name="prove", takes="builds", gives="metrics", run="x:y", metrics=("proof",)),
    ]

@hookimpl
def modelpress_metrics():
    return [Metric(name="proof", better="higher", kind="validation")]
"""


def test_a_refusal_offers_the_other_recommended_targets(project):
    project.add_plugin("strangers", PLUGIN)
    graph = import_graph(model_of(torch.nn.ReLU(), [[1, 4]]))
    refusal = UnsupportedOp("onnx", graph.nodes[0], "it is a test")
    assert str(refusal).endswith("or use the mkldnn or wide target.")
    with pytest.raises(InputError, match=r"such as mkldnn or onnx or wide\.$"):
        write_build("simplify", graph, project.folder / "build")


def test_a_plan_offers_the_stages_that_it_lacks(project):
    project.add_plugin("strangers", PLUGIN)
    project.write_recipe(["simplify"])
    with pytest.raises(InputError, match=r"such as `uses: torchscript`\.$"):
        make_plan(project.recipe)
    project.write_recipe(["torchscript", "onnx"])
    with pytest.raises(InputError, match="Add `uses: prove` or `uses: validate` after 'onnx'"):
        make_plan(project.recipe, {"register.build": "onnx"})


def test_inspect_picks_the_importer_by_the_files_suffix(tmp_path):
    module, example = torch.nn.Linear(4, 2), (torch.zeros(1, 4),)
    torch.jit.trace(module, example).save(tmp_path / "net.pt")
    torch.export.save(torch.export.export(module, example), tmp_path / "net.pt2")
    for file, importer in (("net.pt", "torchscript"), ("net.pt2", "torch-export")):
        assert inspect_path(tmp_path / file, ["1,4"], []).kind == f"a model, imported by {importer}"
