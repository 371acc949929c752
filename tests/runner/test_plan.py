from pathlib import Path

import pytest

from modelpress import InputError
from modelpress.runner.planning.plan import make_plan

RECIPES = Path(__file__).parents[2] / "recipes"

RECIPE = """\
version: 1
name: tiny
model: {uses: python, factory: model.py:make, inputs: [[1, 3, 8, 8]]}
data: {uses: arrays, path: samples.npz}
stages:
  - uses: torchscript
  - uses: quantize
  - uses: onnx
  - uses: validate
  - uses: evaluate
gates:
  - {metric: kl, max: 0.1}
"""


def test_a_stage_takes_the_latest_graph_or_the_one_named():
    inputs = {step.id: step.inputs for step in make_plan(RECIPES / "resnet.yaml").steps}
    assert inputs["ncnn-fp32"] == inputs["int8"] == inputs["int8-symmetric"] == ("fp32",)
    assert inputs["openvino-int8"] == ("int8",)
    assert inputs["ncnn-int8"] == ("int8-symmetric",)
    assert len(inputs["validate"]) == 8


@pytest.mark.parametrize("recipe", sorted(RECIPES.glob("*.yaml")), ids=lambda path: path.name)
def test_shipped_recipes_are_valid(recipe):
    assert make_plan(recipe).steps[-1].stage.gives == "metrics"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "uses: quantize",
            "{uses: quantize, sheme: ncnn}",
            r":7: stage 'quantize' has no option 'sheme'. Did you mean 'scheme'\?",
        ),
        ("uses: quantize", "{uses: quantize, form: x}", r":7: .*Did you mean 'from'\?"),
        (
            "uses: quantize",
            "{uses: quantize, scheme: x}",
            r":7: 'scheme' of stage 'quantize': there is no scheme 'x'. Choose from: affine",
        ),
        ("uses: quantize", "{uses: quantize, when: x}", r":7: the key 'when' is reserved"),
        ("uses: quantize", "uses: quantise", r":7: there is no stage 'quantise'. Did you mean"),
        ("uses: quantize", "id: x", r":7: .*needs the key 'stages.1.uses'"),
        ("uses: quantize", "uses: onnx", r":8: an earlier stage is called 'onnx' too"),
        ("uses: onnx", "{uses: onnx, from: validate}", r":8: .*not an earlier stage"),
        ("uses: onnx", "{uses: onnx, id: ../up}", r":8: .*cannot name a folder"),
        ("uses: onnx", "{uses: onnx, id: manifest.json}", r":8: .*own files"),
        ("uses: onnx", "uses: simplify", r":9: stage 'validate' takes a build"),
        ("uses: torchscript", "uses: simplify", r":6: stage 'simplify' takes a graph"),
        ("name: tiny", "name: /tmp/x", r":2: .*cannot name a folder"),
        ("name: tiny", "name: ..", r":2: .*cannot name a folder"),
        ("version: 1", "version: 2", "version 2, and this release reads version 1"),
        ("gates:", "gate:", r":11: the recipe has no option 'gate'. Did you mean 'gates'\?"),
        ("max: 0.1", "mx: 0.1", r":12: .*'gates.0.mx'. Did you mean 'max'\?"),
        (", max: 0.1", "", r":12: .*no bound"),
        ("max: 0.1", "max: .nan", r":12: .*finite"),
        ("max: 0.1", "max: 1, builds: [onxx]", r":12: there is no build 'onxx'"),
        ("metric: kl", "metric: top1_dorp", r":12: .*Did you mean 'top1_drop'\?"),
        ("metric: kl, max", "metric: fscore, max_regression", r":12: .*better: higher"),
        ("samples.npz", "none.npz", r":4: .*none.npz does not exist"),
        ("samples.npz", "samples.npz, calibraton: 3", r":4: .*Did you mean 'calibration'\?"),
        ("samples.npz", "samples.npz, calibration: 0", r":4: .*needs calibration samples"),
        ("samples.npz", "samples.npz, calibration: {pth: x}", r":4: .*no option 'pth'"),
        ("data: {uses: arrays, path: samples.npz}", "", r":7: stage 'quantize' needs samples"),
        ("[[1, 3, 8, 8]]", "[[1, -3]]", r":3: .*is not a shape"),
        ("gates:", "register: {build: quantize}\ngates:", r":11: there is no build 'quantize'"),
    ],
)
def test_a_mistake_is_named_with_its_line(project, old, new, message):
    project.write("recipe.yaml", RECIPE.replace(old, new))
    with pytest.raises(InputError, match=message):
        make_plan(project.recipe)


@pytest.mark.parametrize("name", ["cafe\u0301", "हिन्दी", "resnet50.a1_in1k", "2024"])
def test_a_name_may_be_in_any_script(project, name):
    project.write("recipe.yaml", RECIPE.replace("tiny", name))
    assert make_plan(project.recipe).name == name


def test_all_mistakes_are_reported_at_once(project):
    project.write("recipe.yaml", RECIPE.replace("onnx", "onx").replace("model.py", "gone.py"))
    with pytest.raises(InputError) as raised:
        make_plan(project.recipe, ["stages.validate.tolerance=-1"])
    lines = str(raised.value).splitlines()
    assert len(lines) == 3
    assert "--set stages.validate.tolerance" in lines[2]


def test_paths_start_at_the_recipe_and_those_of_set_at_the_working_directory(project, monkeypatch):
    (project.folder / "elsewhere").mkdir()
    project.write_samples("elsewhere/samples.npz", 4)
    monkeypatch.chdir(project.folder / "elsewhere")
    here, there = project.folder / "elsewhere/samples.npz", project.folder / "samples.npz"
    assert make_plan("../recipe.yaml").data.options.path == there
    assert make_plan("../recipe.yaml", ["data.path=samples.npz"]).data.options.path == here
    plan = make_plan("../recipe.yaml", {"data.calibration": {"path": Path("samples.npz")}})
    assert (plan.data.options.path, plan.draws["calibration"].separate.options.path) == (
        there,
        here,
    )
