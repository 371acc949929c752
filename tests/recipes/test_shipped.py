"""Whole runs of pretrained models, which take minutes each: `make test-all`."""

import json
import os
from pathlib import Path

import pytest

from modelpress.templates import TEMPLATES

pytestmark = pytest.mark.pretrained

RECIPES = Path(__file__).parents[2] / "recipes"


def run(project, *arguments):
    result = project.deploy("run", "--json", *map(str, arguments))
    assert result.stdout, result.stderr
    return result.returncode, json.loads(result.stdout)


def assert_passes(project, *arguments):
    code, manifest = run(project, *arguments)
    verdicts = {build["verdict"] for build in manifest["builds"].values()}
    assert (code, verdicts) == (0, {"passed"}), Path(
        manifest["directory"], "summary.md"
    ).read_text()
    return manifest


@pytest.mark.parametrize("name", sorted(path.stem for path in RECIPES.glob("*.yaml")))
def test_each_recipe_passes_as_it_stands(tracked_project, name):
    images = os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist")
    if name == "fashion-prune" and not Path(images).is_dir():
        pytest.skip("install Debian's dataset-fashion-mnist, or set FASHION_MNIST")
    manifest = assert_passes(tracked_project, RECIPES / f"{name}.yaml")
    if name == "resnet":  # Well inside its gate, so that another CPU does not tip it over.
        assert max(build["metrics"]["kl"] for build in manifest["builds"].values()) <= 0.07


@pytest.mark.parametrize("name", TEMPLATES)
def test_each_template_passes_as_it_stands(tracked_project, name):
    for file in ("recipe.yaml", "model.py"):
        (tracked_project.folder / file).unlink()
    assert tracked_project.deploy("init", name).returncode == 0
    assert_passes(tracked_project, "recipe.yaml")


def test_a_network_that_int8_ruins_misses_without_labels_or_gates(project):
    project.write_recipe(
        ["torchscript", "simplify", "quantize", "onnx", "validate"],
        model={"uses": "timm", "name": "mobilenetv3_small_100.lamb_in1k"},
        data={"uses": "images"},
    )
    code, manifest = run(project, "recipe.yaml")
    (miss,) = manifest["builds"]["onnx"]["misses"]
    assert code == 1 and "no longer follows the source" in miss and "`exclude: [" in miss
