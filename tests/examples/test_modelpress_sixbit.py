"""A scheme from outside the package is built by `onnx` and checked by `validate`."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch.nn import functional

import modelpress
from modelpress.recipe.json_schema import recipe_schema
from modelpress.runner.planning.plan import make_plan
from modelpress.runner.planning.plan_to_recipe import recipe_text
from tests.projects import forget_plugins, ran
from tests.scaffold.installing import install

EXAMPLE = Path(__file__).parents[2] / "examples/modelpress-sixbit"
SOURCE = (EXAMPLE / "src/modelpress_sixbit.py").read_text()


def weights_in(path):
    """Each layer's weights, from the file's integers alone, and its bias."""
    arrays = {t.name: onnx.numpy_helper.to_array(t) for t in onnx.load(path).graph.initializer}
    for layer in ("0", "3"):
        integers, zeros, steps = (
            arrays[f"{layer}.weight/:{part}"] for part in ("integers", "zero_point", "steps")
        )
        assert integers.dtype == zeros.dtype == np.int8 and len(np.unique(zeros)) > 1
        assert (integers.min(), integers.max()) == (-32, 31)
        yield torch.tensor((integers - zeros) * steps), torch.tensor(arrays[f"{layer}.bias"])


def test_it_installs_and_onnx_runtime_computes_with_its_integers(project):
    leftovers = shutil.ignore_patterns("build", "artifacts", "*.egg-info")
    folder = shutil.copytree(EXAMPLE, project.folder / "example", ignore=leftovers)
    install(folder, project)
    forget_plugins()
    project.recipe = folder / "recipe.yaml"
    manifest = project.run()
    assert manifest["status"] == "passed"
    assert 0 < manifest["builds"]["onnx"]["metrics"]["spread_error"] < 0.1

    path = Path(manifest["directory"], "onnx/model.onnx")
    convolution, linear = weights_in(path)
    x = torch.randn(1, 3, 16, 16)
    hidden = functional.conv2d(x, *convolution, stride=2).relu().flatten(1)
    session = onnxruntime.InferenceSession(path)
    (actual,) = session.run(None, {session.get_inputs()[0].name: x.numpy()})
    np.testing.assert_allclose(actual, functional.linear(hidden, *linear), atol=2e-6)


def test_recipes_are_checked_against_its_name(project):
    project.add_plugin("sixbit", SOURCE)
    assert "sixbit" in recipe_schema()["$defs"]["QuantizeOptions"]["properties"]["scheme"]["enum"]
    project.write_recipe(["torchscript", {"uses": "quantize", "scheme": "sixbit"}, "onnx"])
    assert "scheme: sixbit}" in recipe_text(make_plan(project.recipe), {})
    project.write_recipe(["torchscript", {"uses": "quantize", "scheme": "sixbits"}, "onnx"])
    with pytest.raises(modelpress.InputError, match=r"no scheme 'sixbits'. Did you mean 'sixbit'"):
        make_plan(project.recipe)


def test_a_changed_declaration_is_not_served_from_the_cache(project):
    project.write_recipe(["torchscript", {"uses": "quantize", "scheme": "sixbit"}, "pnnx"])
    project.add_plugin("sixbit", SOURCE)
    project.run()
    project.add_plugin("sixbit", SOURCE.replace("bits=6", "bits=5"))
    assert ran(project.run()) == ["quantize", "pnnx"]
