"""Every target and task in packaged form, those of other people's plugins included."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import modelpress
from modelpress.api import InputError, Runtime, Stage, Task
from modelpress.builds.packages.wheel import write_wheel
from modelpress.host.registry import registry
from modelpress.testing import model_of
from tests import shipping
from tests.scaffold.installing import install
from tests.shipping import build_of, environment, evaluate, photo, plain, requirements_of

EXAMPLES = Path(__file__).parents[3] / "examples"
PHOTOS, TEXTS = [photo(1), photo(2)], ["w1 w2 big", " ".join(["w7 w3"] * 30)]
PAIRS = [("w1", text) for text in TEXTS]

PLUGIN = """
from importlib.metadata import version

from modelpress import api

VERSION = version("shouting")


@api.hookimpl
def modelpress_tasks():
    handler = f"{__name__}:Shouting"
    return [api.Task(name="shouting", handler=handler, label="class", fidelity="drift")]


@api.hookimpl
def modelpress_metrics():
    drift = {"measure": "shouting:drift", "packages": ("timm",)}
    return [api.Metric(name="drift", better="lower", perfect=0, **drift)]


class Shouting(api.TaskHandler):
    def decode(self, outputs, raw):
        import importlib.resources

        import yaml

        model = api.Model(None, self.inputs, labels=self.labels, task="image-classification")
        best = [result[0]["label"] for result in api.task_of(model).decode(outputs, raw)]
        text = (importlib.resources.files("shouting_words") / "words.yaml").read_text()
        if len(raw) > 1:
            from shouting_words.rare import END
        else:
            END = ""
        return [yaml.safe_load(text)[label] + END + VERSION for label in best]
"""


def packaged_results(build, folder, inputs):
    wheel, package = write_wheel(build, "model", folder / "dist")
    assert package.warnings == []
    site = environment(folder / "server", wheel)
    return evaluate(site, f"model.load(1).predict({inputs})", "import model"), wheel


def test_a_strangers_task_takes_along_its_code_its_data_and_the_tasks_that_it_uses(project):
    project.add_plugin("shouting", PLUGIN)
    project.write("site/shouting-1.0.dist-info/METADATA", "Name: shouting\nVersion: 1.0\n")
    project.write("site/shouting_words/__init__.py", "")
    project.write("site/shouting_words/words.yaml", "{a: A, b: B, c: C}")
    project.write("site/shouting_words/rare.py", "END = '!'")
    project.write("site/shouting_words/training.py", "import torch")
    build = build_of(shipping.image_model(task="shouting"), "onnx", project.folder)
    found, wheel = packaged_results(build, project.folder, PHOTOS)
    assert found == modelpress.load(build).predict(PHOTOS) and found[0].endswith("!1.0")
    expected = {"numpy", "onnxruntime", "pillow", "pluggy", "pydantic", "pyyaml"}
    assert requirements_of(wheel).keys() == expected

    project.write("site/shouting.py", PLUGIN.replace("import yaml", "import missing_library"))
    with pytest.raises(InputError, match=r"cannot package .* No module named 'missing_library'"):
        write_wheel(build, "model", project.folder)
    sys.modules.pop("shouting_words")


class Candidates(nn.Module):
    """A box in pixels and three class probabilities for each position."""

    def forward(self, x):
        x = x.flatten(2).sigmoid()
        return torch.cat([x[:, :4] * 8, x[:, 4:]], 1)


def model_for(task, folder):
    tags = {"id2label": {0: "O", 1: "B-PER", 2: "I-PER"}}
    if task in ("auto", "image-classification"):
        return shipping.image_model(task=None if task == "auto" else task), PHOTOS
    if task == "image-segmentation":
        return shipping.image_model(nn.Sequential(nn.Conv2d(7, 4, 1)), task), PHOTOS
    if task == "object-detection":
        options = {"uses": task, "layout": "yolo", "objectness": False}
        return shipping.image_model(nn.Sequential(Candidates()), options), PHOTOS
    architecture, settings, inputs = {
        "text-classification": ("BertForSequenceClassification", {}, TEXTS),
        "text-ranking": ("BertForSequenceClassification", {"num_labels": 1}, PAIRS),
        "feature-extraction": ("BertModel", {}, TEXTS),
        "token-classification": ("BertForTokenClassification", tags, TEXTS),
        "question-answering": ("BertForQuestionAnswering", {}, PAIRS),
    }[task]
    return shipping.text_model(folder / "bert", architecture, task, **settings), inputs


@pytest.mark.slow
@pytest.mark.parametrize("task", registry().names(Task))
def test_every_task_predicts_without_torch(task, tmp_path):
    model, inputs = model_for(task, tmp_path)
    build = build_of(model, "onnx", tmp_path)
    found, wheel = packaged_results(build, tmp_path, inputs)
    assert found == plain(modelpress.load(build, 1).predict(inputs)) and found[0] != found[1]
    reader = "pillow" if inputs is PHOTOS else "tokenizers"
    assert requirements_of(wheel).keys() == {"numpy", "onnxruntime", "pluggy", "pydantic", reader}


@pytest.mark.slow
@pytest.mark.parametrize(
    "target", sorted(set(registry().names(Runtime)) & set(registry().names(Stage)))
)
def test_every_target_predicts_and_requires_torch_only_if_it_runs_in_it(target, tmp_path):
    build = build_of(shipping.image_model(), target, tmp_path)
    found, wheel = packaged_results(build, tmp_path, PHOTOS)
    for ours, theirs in zip(found, modelpress.load(build, 1).predict(PHOTOS), strict=True):
        assert ours == [each | {"score": pytest.approx(each["score"])} for each in theirs]
    declared = registry().find(Runtime, target).packages
    assert requirements_of(wheel).keys() >= set(declared)
    assert (tmp_path / "server/torch").exists() == ("torch" in declared)


def called(wheel, folder, array):
    setup = f"import model, numpy; x = numpy.array({array.tolist()}, 'float32')"
    return evaluate(environment(folder, wheel), "model.load()(x)[0]", setup)


@pytest.mark.slow
def test_an_operator_of_torchvision_requires_it(tmp_path):
    import torchvision

    class Pool(nn.Module):
        def forward(self, x):
            return torchvision.ops.roi_align(x, torch.tensor([[0.0, 0, 0, 3, 3]]), 2)

    x = torch.rand(1, 2, 4, 4)
    wheel, _ = write_wheel(build_of(model_of(Pool(), [x]), "mkldnn", tmp_path), "model", tmp_path)
    assert "torchvision" in requirements_of(wheel)
    np.testing.assert_allclose(called(wheel, tmp_path / "site", x.numpy()), Pool()(x), atol=1e-6)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("cc"), reason="the example needs a C compiler, cc")
def test_the_example_target_needs_no_torch_and_its_op_comes_along_to_another(project):
    leftovers = shutil.ignore_patterns("build", "artifacts", "*.egg-info")
    folder = shutil.copytree(EXAMPLES / "modelpress-c", project.folder / "c", ignore=leftovers)
    install(folder, project)
    stages = "--set=stages=[torchscript, simplify, c, mkldnn, validate]"
    done = project.deploy("run", folder / "recipe.yaml", stages, "--set=gates=[]")
    assert done.returncode == 0, done.stdout + done.stderr
    x, outputs = np.random.default_rng(0).random((1, 3, 32, 32), np.float32).round(2), {}
    for target in ("c", "mkldnn"):
        build = project.artifacts / "squareplus/latest" / target
        done = project.deploy("package", build, "--name", "model", "--out", target)
        assert done.returncode == 0, done.stderr
        wheel = project.folder / done.stdout.strip()
        assert wheel.name.endswith("-any.whl") == ("torch" in requirements_of(wheel))
        assert wheel.name.endswith("-any.whl") == (target == "mkldnn")
        outputs[target] = called(wheel, project.folder / f"{target}-server", x)
    np.testing.assert_allclose(outputs["c"], outputs["mkldnn"], atol=1e-5)
