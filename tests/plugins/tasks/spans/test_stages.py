"""Each task's fidelity in `quantize`, `validate`, `distill` and `search`, and its builds."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import modelpress
from modelpress.api import Context, Split, task_of
from modelpress.serving.prediction import predict
from modelpress.testing import build, import_graph, run_stage, split_of
from modelpress_plugins.compression.distill import DistillOptions
from tests.plugins.tasks.spans import reference, tiny

CASES = {
    "tagger": ("conll", tiny.tagged_sentences, "entity_kl", {"f1", "f1_drop"}),
    "answerer": ("squad", tiny.questions, "kl", {"f1", "f1_drop", "exact_match_drop"}),
}


class Case:
    def __init__(self, name, source, folder):
        uses, records, self.fidelity, self.labelled = CASES[name]
        self.source, self.folder, self.model = source, folder, tiny.opened(source)
        path = tiny.write_lines(folder / "a.jsonl", records(32))
        self.data = {"uses": uses, "path": path}
        self.samples = tiny.samples(uses, path, self.model)
        self.graph = import_graph(self.model)

    def context(self):
        split = Split(self.samples, range(32), None)
        return Context(None, self.model, dict.fromkeys(("calibration", "train", "tuning"), split))


@pytest.fixture(scope="module", params=CASES)
def case(request, tmp_path_factory):
    source = request.getfixturevalue(request.param)
    return Case(request.param, source, tmp_path_factory.mktemp("run"))


@pytest.fixture(scope="module")
def manifest(case):
    ruin = {"uses": "quantize", "scheme": "weights", "bits": 2, "rounding": "nearest"}
    stages = [
        {"uses": "onnx", "id": "fp32"},
        ruin,
        {"uses": "onnx", "id": "ruined"},
        {"uses": "validate", "max_spread_error": None},
        "evaluate",
    ]
    return tiny.run(case.folder, {"name": case.source}, case.data | {"calibration": 4}, stages)


def test_a_right_build_passes_and_a_ruined_one_misses(case, manifest):
    right, ruined = (manifest["builds"][id] for id in ("fp32", "ruined"))
    assert (right["verdict"], ruined["verdict"]) == ("passed", "missed")
    assert manifest["status"] == "missed"
    assert f"no longer does the source's job: its {case.fidelity} is" in json.dumps(ruined)
    assert case.labelled <= right["metrics"].keys()
    assert (right["metrics"]["f1_drop"], right["metrics"]["agreement"]) == (0, 100)
    assert right["metrics"][case.fidelity] < 1e-6 and ruined["metrics"]["agreement"] < 90


def test_the_command_predicts_as_the_source_without_torch_or_transformers(case, manifest):
    folder, items = Path(manifest["directory"]) / "fp32", case.samples.batch([0, 1]).raw
    script = (
        "import sys; sys.modules.update(torch=None, transformers=None);"
        "from modelpress.cli import main; main()"
    )
    command = [sys.executable, "-c", script, "predict", folder, *np.ravel(items)]
    printed = list(map(json.loads, subprocess.check_output(command, text=True).splitlines()))
    expected = predict(task_of(case.model), lambda *x: case.model.run(x), items, None)
    one = modelpress.load(folder).predict(items[0])
    for ours, theirs in zip([*printed, one], [*expected, expected[0]], strict=True):
        reference.assert_same(*([x] if isinstance(x, dict) else x for x in (ours, theirs)))


def test_quantize_holds_the_tasks_budget(case):
    context = case.context()
    run_stage("quantize", case.graph.copy(), context, scheme="dynamic")
    assert f"{case.fidelity} at most {context.task.fidelity.budget}" in str(context.facts)


def test_distill_lowers_the_tasks_loss(case):
    context = case.context()
    rough = run_stage("quantize", case.graph.copy(), context, scheme="weights", bits=3)
    run_stage("distill", rough, context, epochs=3, batch_size=8, label_weight=0)
    before, after = map(float, context.facts["held_out_loss"].split(" to "))
    assert context.facts["training"].startswith(case.fidelity) and after < before


def test_the_loss_reaches_every_output_and_no_padding(case):
    inputs = case.samples.batch([0, 1]).inputs
    source = case.model.run(inputs)
    loss, _ = task_of(case.model).losses(source, None, DistillOptions(), print)
    student = [torch.zeros(y.shape, requires_grad=True) for y in source]
    tensors = ([torch.tensor(array) for array in arrays] for arrays in (source, inputs))
    sum(loss(student, *tensors).values()).backward()
    for logits in student:
        moved = logits.grad.reshape(*inputs[0].shape, -1).any(2).numpy()
        assert moved[inputs[0] > 3].all() and not moved[inputs[0] == 0].any()


def test_search_is_bounded_by_the_fidelity(case, tmp_path):
    trial = [{"uses": "quantize", "scheme": "weights", "bits": {"choose": [2, 8]}}, "onnx"]
    bound = [{"metric": case.fidelity, "max": 0.1}]
    search = {"uses": "search", "stages": trial, "minimize": "size_mb", "subject_to": bound}
    data = case.data | {"calibration": 4, "tuning": 8}
    manifest = tiny.run(tmp_path, {"name": case.source}, data, [search, "evaluate"])
    assert manifest["status"] == "passed"
    assert [b["metrics"][case.fidelity] < 0.1 for b in manifest["builds"].values()] == [True]


def test_arrays_with_class_indices_still_give_top1(case, tmp_path):
    inputs = case.samples.batch(range(8)).inputs
    labels = case.model.run(inputs)[0].argmax(-1)
    context = Context(None, case.model, {"evaluation": split_of(*inputs, labels=labels)})
    built = build("onnx", case.graph, tmp_path / "build")
    axis = -1 if labels.ndim == 2 else None
    found = run_stage("evaluate", [built], context, class_axis=axis).builds[built.id]
    assert found.metrics["top1_drop"] == 0 and found.metrics["top1"] > 50


def test_a_recipe_that_keeps_other_outputs_gets_no_task(answerer):
    assert tiny.opened(answerer).task.uses == "question-answering"
    assert tiny.opened(answerer, outputs=["end_logits"]).task is None
