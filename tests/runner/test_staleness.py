"""Whatever the user's code reads, a change to it is never answered from the cache."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import modelpress
from modelpress.serving.specs import TensorSpec
from modelpress.sources.model import Model
from tests.projects import Project, ran

HEAD = """
import json, pathlib, torch

def read():
    return json.loads(pathlib.Path(__file__).with_name("settings.json").read_text())

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.settings = read()
"""
TAIL = "\ndef make():\n    return Net()\n"
CLAMP = """
    def forward(self, x):
        return x.clamp(max=self.settings["bound"]).mean((2, 3))
"""
BRANCH = """
    def forward(self, x):
        if bool(x.max() > 20):
            x = x.clamp(max=self.settings["bound"])
        return x.mean((2, 3))
"""
COND = """
    def forward(self, x):
        bound = self.settings["bound"]
        return torch.cond(x.max() > 20, lambda x: x.clamp(max=bound), lambda x: x + 0, (x,))
"""
LARGE = np.full((1, 3, 8, 8), 99, np.float32)


def set_bound(project, bound):
    project.write("settings.json", json.dumps({"bound": float(bound)}))


def write_model(project, forward, stages, **keys):
    project.write("model.py", HEAD + forward + TAIL)
    project.write_recipe(stages, **keys)
    set_bound(project, 50)
    inputs, _ = project.write_samples("samples.npz", 14)
    np.savez(project.folder / "samples.npz", input=inputs + 30)  # Unlike random inputs.


def largest_output(manifest):
    return np.max(modelpress.load(Path(manifest["directory"], "onnx"))(LARGE))


@pytest.mark.parametrize(
    ("forward", "importer"),
    [
        (CLAMP, "torchscript"),
        (BRANCH, {"uses": "torchscript", "mode": "script"}),
        (COND, "torch-export"),
    ],
    ids=["trace", "script", "export"],
)
def test_a_setting_that_random_inputs_never_meet_reaches_the_build(project, forward, importer):
    write_model(project, forward, [importer, "onnx"])
    assert largest_output(project.run()) == 50
    set_bound(project, 60)
    assert largest_output(project.run()) == 60
    moved = Project(project.folder / "moved")
    for name in ("model.py", "settings.json", "recipe.yaml", "samples.npz"):
        shutil.copy(project.folder / name, moved.folder)
    moved.artifacts = project.artifacts
    assert ran(moved.run()) == []


def test_a_branch_that_the_trace_froze_is_validated_again(project):
    write_model(project, BRANCH, ["torchscript", "onnx", "validate"])
    assert project.run()["status"] == "passed"
    assert ran(project.run()) == []
    set_bound(project, 25)
    manifest = project.run()
    assert (ran(manifest), manifest["status"]) == (["validate"], "missed")


def test_the_trials_of_a_search_see_a_changed_source(project):
    search = {"uses": "search", "stages": ["onnx"], "minimize": "kl"}
    write_model(project, BRANCH, ["torchscript", search])
    assert project.run()["status"] == "passed"
    set_bound(project, 25)
    assert "differs from the source" in project.run()["stages"][1]["error"]


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def behaviour(function, rows=2):
    dims = {rows: 2} if isinstance(rows, str) else {}
    return Model(Function(function), [TensorSpec(name="x", shape=(rows, 3))], dims).behaviour()


def may_branch(function, rows=2):
    return behaviour(function, rows)[1]


@pytest.mark.parametrize(
    "use",
    [
        lambda x, n: x.clamp(max=n),
        lambda x, n: torch.minimum(x, torch.from_numpy(np.full(3, n, np.float32))),
        lambda x, n: torch.minimum(x, torch.tensor(np.full(3, n, np.float32))),
        lambda x, n: torch.where(x > n, 0, x),
        lambda x, n: torch.nn.functional.hardtanh(x, -n, n),
        lambda x, n: x[:n],
        lambda x, n: (x.clamp(max=50), x.clamp(max=60))[n == 60],
        lambda x, n: {f"score_{n}": x},
    ],
)
def test_every_argument_of_every_call_is_recorded(use):
    first, same, other = (behaviour(lambda x, n=n: use(x, n))[0] for n in (50, 50, 60))
    assert first == same != other


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_only_a_model_that_may_branch_is_imported_again():
    layers = [torch.nn.Linear(3, 3), torch.nn.BatchNorm1d(3), torch.nn.Dropout()]
    assert not may_branch(torch.nn.Sequential(*layers).eval(), "batch")
    assert not may_branch(lambda x: x.view(x.size(0), -1))
    assert may_branch(lambda x: x if len(x) < 9 else -x, "batch")
    assert may_branch(lambda x: x if float(x.max()) < 9 else -x)
    assert may_branch(lambda x: x if x.numpy().max() < 9 else -x)
    assert may_branch(lambda x: -x if x[x > 9].numel() else x)
    assert may_branch(torch.jit.script(torch.nn.Hardtanh(-9.0, 9.0)))


def test_a_preprocess_function_is_keyed_by_what_it_makes_of_every_photo(project):
    for number in range(4):
        path = project.folder / f"photos/{number}.png"
        path.parent.mkdir(exist_ok=True)
        Image.new("RGB", (8, 8), (10 + 30 * number,) * 3).save(path)
    prepare = """
def prepare(image):
    import numpy
    return numpy.asarray(image, "f4").transpose(2, 0, 1).clip(max=read()["bound"])
"""
    data = {"uses": "images", "path": "photos", "calibration": 3}
    project.write("prepare.py", HEAD + prepare)
    project.write_recipe(["torchscript", "quantize"], data=data)
    setting = f"model.preprocess={project.folder}/prepare.py:prepare"
    for bound in (99, 98):  # Only the brightest photo meets it, and that is not the first.
        set_bound(project, bound)
        assert "quantize" in ran(project.run(setting))
    assert ran(project.run(setting)) == []


def test_a_metric_follows_the_files_and_the_modules_that_it_reads(project):
    metric = f"""
        import pathlib
        import early_helper

        def mine(outputs):
            import late_helper
            own = int(pathlib.Path({str(project.folder / "own.txt")!r}).read_text())
            return own + early_helper.VALUE + late_helper.VALUE
    """
    project.write("metric.py", metric)
    project.write("own.txt", "1")
    project.write("site/early.txt", "10")
    reader = (
        "import pathlib\nVALUE = int(pathlib.Path(__file__).with_name('early.txt').read_text())"
    )
    project.write("site/early_helper.py", reader)
    project.write("site/late_helper.py", "VALUE = 100")
    evaluate = {"uses": "evaluate", "metrics": {"mine": "metric.py:mine"}}
    project.write_recipe(["torchscript", "onnx", evaluate])
    assert project.run()["builds"]["onnx"]["metrics"]["mine"] == 111
    project.write("own.txt", "2")
    project.write("site/late_helper.py", "VALUE = 200")
    assert project.run()["builds"]["onnx"]["metrics"]["mine"] == 212
    project.write("site/early.txt", "20")
    manifest = project.run()
    assert (manifest["builds"]["onnx"]["metrics"]["mine"], ran(manifest)) == (222, ["evaluate"])


def test_a_target_is_keyed_by_weights_that_its_graph_does_not_hold(project):
    unused = '        self.unused = torch.nn.Parameter(torch.tensor(read()["bound"]))\n'
    forward = "    def forward(self, x):\n        return x.relu()\n"
    write_model(project, unused + forward, ["torchscript", "simplify", "onnx"])
    project.run()
    set_bound(project, 60)
    assert ran(project.run()) == ["torchscript", "onnx"]
