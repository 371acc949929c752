"""What the host does for any task and metric."""

import dataclasses
import json
import textwrap

import jsonschema
import numpy as np
import pytest
from sklearn.metrics import f1_score
from torch import nn

from modelpress.api import DataSource, InputError, Metric, Rows, Tally, installed_metrics, task_of
from modelpress.host.registry import implementation, registry
from modelpress.recipe.json_schema import recipe_schema
from modelpress.runner.caching.keys import Keys
from modelpress.runner.planning.plan import make_plan
from modelpress.runner.planning.plan_to_recipe import recipe_text
from modelpress.sources.opening import open_model
from modelpress.testing import model_of
from tests.projects import ran

PLUGIN = """
import numpy as np
from modelpress.api import Metric, Task, TaskHandler, hookimpl

class Lengths(TaskHandler):
    def prepare(self, raw):
        return [np.array([[len(item), 1] for item in raw])]

class F1:
    counts = np.zeros(2)

    def add(self, rows):
        chosen = rows.output.argmax(1)
        self.counts = self.counts + [2 * (chosen & rows.labels).sum(), (chosen + rows.labels).sum()]

    def value(self):
        return self.counts[0] / self.counts[1]

def one_for_all(rows):
    return 1.0

def in_place(rows):
    return np.subtract(rows.output, rows.source, out=rows.output).sum(1)

def never(rows):
    return None

class PerClass(F1):
    def value(self):
        return self.counts

@hookimpl
def modelpress_metrics():
    return [
        Metric(name="fscore", better="higher", needs_labels=True, measure="mine:F1"),
        Metric(name="flat", better="lower", measure="mine:one_for_all"),
        Metric(name="in_place", better="lower", measure="mine:in_place"),
        Metric(name="never", better="lower", measure="mine:never"),
        Metric(name="per_class", better="higher", measure="mine:PerClass"),
    ]

@hookimpl
def modelpress_tasks():
    kinds = [(label, label, "kl") for label in ("number", "text", "mapping")]
    kinds += [("unknown-metric", "class", "lk"), ("labelled-fidelity", "class", "fscore")]
    return [Task(name=n, handler="mine:Lengths", label=k, fidelity=f) for n, k, f in kinds]
"""


@pytest.fixture
def mine(project):
    project.add_plugin("mine", PLUGIN)
    return project


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ("image-clasification", "Did you mean 'image-classification'"),
        ("{uses: auto, topk: 1}", "has no option 'topk'. Did you mean 'top_k'"),
        ("{uses: auto, top_k: 0}", "'task.top_k' .* greater than 0"),
        ("{top_k: 1}", "a mapping with `uses`"),
        ("unknown-metric", "plugin 'mine'.* there is no metric 'lk'"),
        ("labelled-fidelity", "'fscore' must need no labels"),
    ],
)
def test_a_bad_task_is_refused_with_the_recipe(mine, task, message):
    with pytest.raises(InputError, match=message):
        make_plan(mine.recipe, [f"model.task={task}"])


def test_a_task_is_in_the_schema_and_survives_being_written_out(project):
    plan = make_plan(project.recipe, ["model.task={uses: auto, top_k: 2}"])
    validator = jsonschema.Draft202012Validator(recipe_schema())
    recipe = json.loads(json.dumps(plan.document.data))
    assert validator.is_valid(recipe)
    recipe["model"]["task"]["topk"] = 1
    assert not validator.is_valid(recipe)
    again = make_plan(project.write("again.yaml", recipe_text(plan, {})))
    assert again.model.options.task.options.top_k == 2


def test_a_build_records_its_task_and_is_made_again_for_another(project):
    project.write_recipe(["torchscript", "onnx"])
    project.run("model.task=image-classification")
    manifest = project.run("model.task={uses: image-classification, top_k: 2}")
    info = json.loads((project.artifacts / "tiny/latest/onnx/build.json").read_text())
    assert "onnx" in ran(manifest)
    assert info["task"] == {"uses": "image-classification", "top_k": 2, "function_to_apply": "auto"}


def test_a_metric_that_is_edited_is_measured_again(mine):
    mine.write_recipe(["torchscript", "onnx", {"uses": "evaluate", "metrics": ["fscore"]}])

    def keys():
        plan = make_plan(mine.recipe)
        of_plan = Keys(plan, open_model("python", plan.model.options), {})
        return [of_plan.of(step, {}) for step in plan.steps]

    before = keys()
    mine.add_plugin("mine", PLUGIN.replace("2 * (chosen", "3 * (chosen"))
    assert [a == b for a, b in zip(before, keys(), strict=True)] == [True, True, False]


@pytest.mark.parametrize("fields", [{"better": "more"}, {"kind": "speed"}, {"measure": len}])
def test_a_faulty_metric_is_refused(fields):
    with pytest.raises(ValueError, match="the metric 'a' needs"):
        Metric(**{"name": "a", "better": "lower"} | fields)


def test_a_metric_that_is_no_mean_accumulates_and_gets_its_drop(mine):
    rng = np.random.default_rng(0)
    build, source, labels = rng.random((30, 2)), rng.random((30, 2)), rng.integers(0, 2, 30)
    tally = Tally([installed_metrics()["fscore"]])
    for part in np.split(np.arange(30), 3):
        tally.add(Rows(build[part], source[part], labels[part], np.arange(10)))
    after, before = (f1_score(labels, scores.argmax(1)) for scores in (build, source))
    assert tally.values() == pytest.approx({"fscore": after, "fscore_drop": before - after})
    assert tally.standard_errors() == {}
    with pytest.raises(InputError, match=r"'flat'.* one number for each row"):
        Tally([installed_metrics()["flat"]]).add(Rows(build, source, None, np.arange(30)))


def test_a_metric_cannot_change_what_the_others_read(mine):
    rows = Rows(np.ones((3, 2)), np.ones((3, 2)), None, np.arange(3))
    with pytest.raises(InputError, match=r"'in_place'.* read-only"):
        Tally([installed_metrics()["in_place"]]).add(rows)
    assert (rows.output == 1).all() and rows.output.flags.writeable


def test_a_result_of_the_wrong_form_is_explained(mine):
    tally = Tally([installed_metrics()["per_class"]])
    with pytest.raises(InputError, match="`rows` gave a tuple"):
        tally.add((np.eye(2), np.eye(2)))
    tally.add(Rows(np.eye(2), np.eye(2), np.arange(2), np.arange(2)))
    with pytest.raises(InputError, match=r"'per_class'.* shape \[2\]. Make it return one number"):
        tally.values()


def test_a_handler_that_is_not_found_is_named_with_its_plugin(project):
    project.add_plugin("mine", PLUGIN.replace("mine:Lengths", "mine:Length"))
    model = dataclasses.replace(model_of(nn.Linear(2, 3), [["batch", 2]]), task="number")
    with pytest.raises(InputError, match=r"plugin 'mine'.* handler 'mine:Length'"):
        task_of(model)


def test_an_unknown_metric_points_to_plugins_that_failed(project):
    project.add_plugin("mine", PLUGIN.replace('name="fscore", better="higher",', 'name="fscore",'))
    project.write_recipe(["torchscript", "onnx", {"uses": "evaluate", "metrics": ["fscore"]}])
    with pytest.raises(InputError, match=r"'fscore' is neither.* `deploy plugins list`"):
        make_plan(project.recipe)


def test_a_metric_that_gives_no_figure_is_warned_of(mine):
    mine.write_recipe(["torchscript", "onnx", {"uses": "evaluate", "metrics": ["never"]}])
    warnings = mine.run()["stages"][-1]["warnings"]
    assert "the metric 'never' (mine:never) gave no figure." in warnings


def samples_of(project, task, uses, **options):
    model = dataclasses.replace(model_of(nn.Linear(2, 3), [["batch", 2]]), task=task)
    source = registry().find(DataSource, uses)
    checked = source.options.model_validate(options, context={"folder": project.folder})
    return implementation(source.load)(checked, model)


@pytest.mark.parametrize(("task", "labels"), [("number", [7.0, -0.5]), ("text", ["7", "-0.5"])])
def test_a_task_prepares_texts_and_says_what_their_labels_are(mine, task, labels):
    mine.write("rows.csv", "text,label\na,7\nabc,-0.5\n")
    batch = samples_of(mine, task, "text", path="rows.csv").batch([0, 1])
    assert batch.inputs[0].tolist() == [[1, 1], [3, 1]] and batch.inputs[0].dtype == np.float32
    assert batch.labels.tolist() == labels


@pytest.mark.parametrize("wrap", ["list", "iter"])
def test_boxes_are_labels_and_are_hashed_by_content(mine, wrap):
    code = f"""
        def make():
            boxes = [[[0, 0, 2, 2]], [[0, 0, 2, 2], [1, 1, 3, 3]], [[0, 0, 2, 3]], [[0, 0, 2, 2]]]
            return {wrap}((b"raw", {{"boxes": b, "labels": [1] * len(b)}}) for b in boxes)
        """
    mine.write("boxes.py", textwrap.dedent(code))
    samples = samples_of(mine, "mapping", "python", factory="boxes.py:make")
    batch = samples.batch([1, 0])
    assert batch.inputs[0].tolist() == [[3, 1], [3, 1]]
    assert [label["boxes"].shape for label in batch.labels] == [(2, 4), (1, 4)]
    digests = [samples.digest(index) for index in range(4)]
    assert digests[0] == digests[3] and len(set(digests)) == 3
    with pytest.raises(InputError, match=r"sample 0 .* Give numbers"):
        samples_of(mine, "number", "python", factory="boxes.py:make")
