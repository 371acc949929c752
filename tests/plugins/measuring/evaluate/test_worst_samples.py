"""Which samples and classes `evaluate` picks for the report."""

import copy
import dataclasses
import gc
import json
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import f1_score, recall_score
from torch import nn
from torch.nn import functional

from modelpress.api import Batch, Context, InputError, Manifest, Split, task_of
from modelpress.reports.page import render_page
from modelpress.sources.model_options import ModelOptions
from modelpress.testing import build, import_graph, model_of, run_stage, split_of
from modelpress_plugins.measuring.evaluate import worst_samples
from tests.projects import ran

PLUGIN = """
import numpy as np
from sklearn.metrics import f1_score
from modelpress.api import Metric, Rows, Task, TaskHandler, hookimpl

class Broken(TaskHandler):
    def decode(self, outputs, raw):
        raise KeyError("oops")

class Masks(Broken):
    def rows(self, batch, outputs, source):
        masks = [(each[0].reshape(-1, 2, 2) > 0).astype(int) for each in (outputs, source)]
        return Rows(*masks, None, np.arange(len(masks[0])))

class Gap:
    def __init__(self):
        self.gaps = []

    def add(self, rows):
        self.gaps += list(abs(rows.output - rows.source).reshape(-1, 4).sum(1))

    def value(self):
        return np.mean(self.gaps)

class Order(Gap):
    def value(self):
        return 100.0 if len(self.gaps) > 1 else None

class Correlation(Gap):
    def value(self):
        return 1 / (len(self.gaps) - 1)

class MacroF1:
    def __init__(self):
        self.truth, self.guesses = [], []

    def add(self, rows):
        self.truth += rows.labels.tolist()
        self.guesses += rows.output.argmax(1).tolist()

    def by_class(self):
        present = sorted({*self.truth, *self.guesses})
        return dict(zip(present, 100 * f1_score(self.truth, self.guesses, average=None)))

    def value(self):
        return np.mean(list(self.by_class().values()))

@hookimpl
def modelpress_metrics():
    plain = [
        Metric(name=name.lower(), better="lower", perfect=0, measure=f"mine:{name}")
        for name in ("Gap", "Order", "Correlation")
    ]
    macro = Metric(name="macro", better="higher", needs_labels=True, measure="mine:MacroF1")
    return [*plain, macro]

@hookimpl
def modelpress_tasks():
    shared = {"label": "class", "metrics": ("macro",)}
    return [
        Task(name="masks", handler="mine:Masks", fidelity="gap", **shared),
        Task(name="broken", handler="mine:Broken", fidelity="gap", **shared),
        *(
            Task(name=f"by-{name}", handler="mine:TaskHandler", fidelity=name, **shared)
            for name in ("gap", "order", "correlation")
        ),
    ]
"""
NAMES = ("ant", "bee", "cat", "dog")


@dataclasses.dataclass
class Case:
    """A linear classifier, and a build of it with noisy weights."""

    source: nn.Module
    built: object
    inputs: np.ndarray
    before: torch.Tensor
    after: torch.Tensor

    def evaluate(self, split=None, task=None, names=NAMES, **options):
        task = task and ModelOptions.model_validate({"task": task}).task
        model = dataclasses.replace(model_of(self.source, [["batch", 6]]), labels=names, task=task)
        split = split or split_of(self.inputs, fixed_batch=None)
        self.context = Context(None, model, {"evaluation": split})
        findings = run_stage("evaluate", [self.built], self.context, **options)
        return findings.examples.of(self.built.id), findings.builds[self.built.id]


def make_case(folder, noise=0.4, last=None):
    torch.manual_seed(0)
    source = nn.Sequential(nn.Linear(6, 4), last or nn.Identity()).requires_grad_(False)
    other, inputs = copy.deepcopy(source), torch.randn(61, 6) * 2
    other[0].weight += noise * torch.randn(4, 6)
    built = build("onnx", import_graph(model_of(other, [["batch", 6]])), folder)
    return Case(source, built, inputs.numpy(), source(inputs), other(inputs))


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    return make_case(tmp_path_factory.mktemp("case"))


@pytest.fixture
def mine(project):
    project.add_plugin("mine", PLUGIN)


def indices(examples):
    return [sample.index for sample, _ in examples]


@pytest.mark.parametrize("held", [worst_samples.HELD_BYTES, 0])
@pytest.mark.parametrize("fixed_batch", [None, 7])
def test_the_samples_are_those_of_pytorchs_largest_kl(case, monkeypatch, held, fixed_batch):
    monkeypatch.setattr(worst_samples, "HELD_BYTES", held)
    p, q = case.before.log_softmax(1), case.after.log_softmax(1)
    kl = functional.kl_div(q, p, log_target=True, reduction="none").sum(1)
    order = kl.argsort()[1:].tolist()  # The worst comes last, so that it also fills the batch.
    samples = split_of(case.inputs, labels=np.arange(61) % 4).samples
    examples, _ = case.evaluate(Split(samples, order, fixed_batch), examples=3)
    assert indices(examples) == kl.topk(3).indices.tolist()
    for sample, example in examples:
        assert (sample.label, sample.photo) == (NAMES[sample.index % 4], None)
        assert (example.metric, example.figure) == (
            "kl",
            pytest.approx(kl[sample.index].item(), rel=1e-4),
        )
        for result, logs in ((example.source, p), (example.build, q)):
            shown = {item.label: item.score for item in result.items}
            wanted = dict(zip(NAMES, logs[sample.index].exp().tolist(), strict=True))
            assert shown == pytest.approx(wanted, rel=1e-3)


@pytest.mark.parametrize("noise", [0, 1e-3])
def test_a_build_that_is_practically_exact_has_none(tmp_path, noise):
    assert make_case(tmp_path, noise).evaluate()[0] == []


def test_an_embedding_shows_its_difference_and_no_classes(tmp_path):
    case = make_case(tmp_path, last=nn.LayerNorm(4))
    examples, _ = case.evaluate(names=None)
    gaps = (case.before - case.after).abs().amax(1).topk(4)
    assert indices(examples) == gaps.indices.tolist()
    assert [x.figure for _, x in examples] == pytest.approx(gaps.values.tolist(), rel=1e-4)
    assert {(x.metric, x.source, x.build) for _, x in examples} == {(None, None, None)}


def test_an_accumulator_is_measured_on_each_sample_alone(case, mine):
    examples, _ = case.evaluate(task="by-gap")
    gaps = (case.before - case.after).abs().sum(1).topk(4)
    assert indices(examples) == gaps.indices.tolist()
    assert [x.figure for _, x in examples] == pytest.approx(gaps.values.tolist(), rel=1e-4)
    sample, example = examples[0]
    assert json.loads(example.source.text) == pytest.approx(
        case.before[sample.index].tolist(), rel=1e-3
    )


@pytest.mark.parametrize("task", ["by-order", "by-correlation"])
def test_a_measure_that_needs_several_samples_gives_way_to_the_difference(case, mine, task):
    examples, _ = case.evaluate(task=task)
    assert indices(examples) == (case.before - case.after).abs().amax(1).topk(4).indices.tolist()
    assert all(example.metric is None and example.build.text for _, example in examples)


def test_a_decode_that_fails_costs_only_the_results(case, mine, monkeypatch):
    split = split_of(case.inputs, fixed_batch=None)
    read = split.samples.batch
    monkeypatch.setattr(split.samples, "batch", lambda i: read(i).with_raw([f"t{n}" for n in i]))
    examples, found = case.evaluate(split, task="broken")
    assert found.metrics["gap"] > 0 and "cannot decode them" in case.context.warnings[0]
    assert [(s.texts, x.source) for s, x in examples] == [
        ([f"t{index}"], None) for index in indices(examples)
    ]
    assert len(examples) == 4


def test_masks_of_tensors_are_shown_without_a_photo(case, mine):
    (sample, example), *_ = case.evaluate(task="masks")[0]
    flips = ((case.before > 0) != (case.after > 0)).sum(1)
    assert flips[sample.index] == flips.max() and not case.context.warnings
    assert example.difference.text == f"{25 * flips.max()}% of the pixels"


def test_large_outputs_are_not_held():
    worst, alive = worst_samples.WorstSamples(task_of(None), 4, False, pytest.fail), []
    source = np.zeros((1, worst_samples.HELD_BYTES // 4), "f4")
    for number in range(3):
        output = source + number + 1
        alive.append(weakref.ref(output))
        answered = worst_samples.Answered(Batch([np.zeros((1, 1))]), [number], [output], [source])
        worst.add(answered, None)
    del output, answered
    gc.collect()
    assert [reference() for reference in alive] == [None] * 3
    assert indices(worst.examples(True, True)) == [2, 1, 0]


@pytest.mark.parametrize(("task", "score"), [(None, recall_score), ("by-gap", f1_score)])
def test_classes_lose_what_scikit_learn_says_and_rare_ones_are_only_counted(
    case, mine, task, score
):
    truth, guesses = case.before.argmax(1).numpy(), case.after.argmax(1).numpy()
    rare = truth[truth != guesses][0]
    kept = (truth != rare) | (np.arange(61) == np.argmax(truth != guesses))
    truth, guesses = truth[kept], guesses[kept]
    split = split_of(case.inputs[kept], labels=truth, fixed_batch=None)
    examples, found = case.evaluate(split, task, examples=0)
    after = 100 * score(truth, guesses, average=None)
    lost = [i for i in np.argsort(after) if i != rare and after[i] < 100]
    assert examples == [] and len(lost) > 1 and found.class_drops.too_rare == 1
    assert [(x.label, x.samples, x.source, x.build) for x in found.class_drops.classes] == [
        (NAMES[i], (truth == i).sum(), 100, pytest.approx(after[i])) for i in lost
    ]


def test_a_run_keeps_photos_beside_its_manifest_and_in_the_cache(project):
    rng = np.random.default_rng(0)
    (project.folder / "photos").mkdir()
    for number in range(24):
        pixels = rng.integers(0, 256, (2, 3, 3), np.uint8)
        Image.fromarray(pixels).resize((90, 60)).save(project.folder / f"photos/{number}.png")
    project.write("model.py", CLASSIFIER)
    stages = ["torchscript", {"uses": "onnx", "id": "exact"}, {"uses": "quantize", "bits": 4}]
    stages[-1] |= {"scheme": "weights", "from": "torchscript"}
    stages += [{"uses": "onnx", "id": "small"}, "evaluate"]
    project.write_recipe(stages, data={"uses": "images", "path": "photos", "calibration": 4})
    project.run()
    printed = project.run()
    folder = Path(printed["directory"])
    manifest, page = Manifest.read(folder), (folder / "report.html").read_text(encoding="utf-8")
    assert "evaluate" not in ran(printed) and list(manifest.examples.builds) == ["small"]
    assert page == render_page(manifest) and page.count("data:image/jpeg") == 4
    assert all(x.name.startswith("photos/") for x in manifest.examples.samples.values())
    assert "examples" not in {*printed, *json.loads((folder / "manifest.json").read_text())}

    (folder / "examples.json").write_text("{")
    with pytest.raises(InputError, match=r"examples\.json is damaged.*Delete it"):
        Manifest.read(folder)
    folder = Path(project.run("stages.evaluate.examples=0")["directory"])
    assert not (folder / "examples.json").exists()
    assert "data:image" not in (folder / "report.html").read_text(encoding="utf-8")


CLASSIFIER = """
from torch import nn

def make():
    last = nn.Linear(192, 6)
    last.weight.data *= 20
    return nn.Sequential(nn.Flatten(), last)
"""
