"""Embeddings in each stage and in `predict`, against sentence-transformers and SciPy."""

import json
import subprocess
import sys

import numpy as np
import pytest
from scipy.stats import spearmanr
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

import modelpress
from modelpress.api import InputError, Model, Rows, Tally, execute, task_of
from modelpress.serving import prediction
from modelpress.testing import build, import_graph, run_stage
from tests.plugins.tasks.tiny_text import (
    add_noise,
    context_of,
    opened,
    samples_of,
    save_bert,
    sentences,
)

TASK = "feature-extraction"
FIRST, SECOND = sentences(40), sentences(40, seed=1)
SCORES = np.random.default_rng(0).integers(0, 6, 40)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("embedding")
    encoder = modules.Transformer(str(save_bert(folder / "bert")))
    layers = [encoder, modules.Pooling(32), modules.Normalize()]
    model = SentenceTransformer(modules=layers, prompts={"query": "query : "}, device="cpu")
    model.save(str(folder / "model"), create_model_card=False)
    rows = zip(FIRST, SECOND, SCORES, strict=True)
    (folder / "pairs.csv").write_text("".join(f"{a},{b},{score}\n" for a, b, score in rows))
    return folder


@pytest.fixture(scope="module")
def reference(folder):
    return SentenceTransformer(str(folder / "model"), device="cpu")


@pytest.fixture(scope="module")
def model(folder):
    return opened(folder / "model", task=TASK)


@pytest.fixture(scope="module")
def graph(model):
    return import_graph(model)


@pytest.fixture
def context(model, folder, tmp_path):
    return context_of(model, samples_of(model, folder / "pairs.csv"), tmp_path)


def mean_cosine(graph, model):
    inputs = model.tokenize(FIRST + SECOND)
    return (execute(graph, inputs)[0] * model.run(inputs)[0]).sum(1).mean()


def test_a_run_and_its_builds_predictions(project, folder, reference):
    search = {"uses": "search", "trials": 2, "maximize": "cosine"}
    rounding = {"choose": ["nearest", "compensated"]}
    search["stages"] = [{"uses": "quantize", "scheme": "dynamic", "rounding": rounding}, "onnx"]
    project.write_recipe(
        ["torchscript", "simplify", {"uses": "onnx", "id": "fp32"}, search, "validate", "evaluate"],
        model={"uses": "transformers", "name": str(folder / "model")},
        data={"uses": "text", "path": str(folder / "pairs.csv"), "calibration": 19, "tuning": 10},
    )
    manifest = project.run()
    assert manifest["status"] == "passed" and manifest["data"]["calibration"]["samples"] == 20
    for record in manifest["builds"].values():
        assert {"spearman", "spearman_drop", "cosine", "cosine_min"} <= record["metrics"].keys()

    path = project.artifacts / "tiny/latest/fp32"
    loaded, texts = modelpress.load(path), [*FIRST, "", "w1 " * 50]
    for prompt in ({}, {"prompt_name": "query"}, {"prompt": "w7 "}):
        expected = reference.encode(texts, **prompt)
        np.testing.assert_allclose(loaded.predict(texts, **prompt), expected, atol=1e-5)
    with pytest.raises(InputError, match="one text at a time"):
        loaded.predict(("w1", "w2"))
    with pytest.raises(InputError, match="no prompt called 'passage'"):
        loaded.predict("w1", prompt_name="passage")
    script = (
        f"import modelpress, sys; print(modelpress.load({str(path)!r}).predict('w1 w2'));"
        "assert not {'torch', 'transformers', 'scipy.stats'} & sys.modules.keys()"
    )
    printed = subprocess.check_output([sys.executable, "-c", script])
    np.testing.assert_allclose(json.loads(printed), reference.encode("w1 w2"), atol=1e-5)


@pytest.mark.parametrize("batch", [1, 3, "batch"])
def test_the_metrics_are_scipys_at_any_batch_size(folder, reference, tmp_path, batch):
    model = opened(folder / "model", task=TASK, inputs=[[batch, 12]] * 3)
    noisy = add_noise(import_graph(model), 0.2)
    built = build("onnx", noisy, tmp_path / "build")
    context = context_of(model, samples_of(model, folder / "pairs.csv"))
    found = run_stage("evaluate", [built], context).builds[built.id].metrics

    size = 1 if batch == "batch" else batch
    ours = np.array(
        [execute(noisy, model.tokenize([text] * size))[0][0] for text in FIRST + SECOND]
    )
    theirs = reference.encode(FIRST + SECOND)
    after, before = (100 * spearmanr((v[:40] * v[40:]).sum(1), SCORES)[0] for v in (ours, theirs))
    cosines = (ours * theirs).sum(1)
    expected = {"spearman": after, "spearman_drop": before - after, "cosine": cosines.mean()}
    assert found == pytest.approx(expected | {"cosine_min": cosines.min()}, abs=1e-5)


def test_more_texts_than_are_sorted_at_once_and_repeated_ones(model, reference, monkeypatch):
    monkeypatch.setattr(prediction, "SORTED_TEXTS", 5)
    texts = [FIRST[0], *FIRST[:7], SECOND[0] * 3, FIRST[0], FIRST[0], *SECOND[:3]]
    vectors = prediction.predict(task_of(model), lambda *inputs: model.run(inputs), texts, 2)
    np.testing.assert_allclose(vectors, reference.encode(texts), atol=1e-5)


def test_the_cosine_is_quantizes_budget(model, graph, context):
    run_stage("quantize", graph.copy(), context, scheme="dynamic")
    assert "cosine at least 0.996" in context.facts["budget"]
    quantized = run_stage("quantize", graph.copy(), context, budget={"cosine": 0.99995})
    assert context.facts["computed_in_float"] or context.facts["kept_in_float"]
    assert context.facts["tuning_cosine"] >= 0.99995 and quantized.scheme


def test_the_cosine_is_no_budget_for_vectors_that_are_all_alike(graph, context):
    batch = next(context.splits["calibration"].batches())
    (vectors,) = execute(graph, batch.inputs)
    assert context.task.fidelity_applies(graph, [(batch, [vectors])])
    assert not context.task.fidelity_applies(graph, [(batch, [vectors + 1])])


def test_a_ruined_model_misses_by_its_cosine(graph, context, tmp_path):
    built = build("onnx", add_noise(graph, 3), tmp_path / "build")
    found = run_stage("validate", [built], context, max_spread_error=None)
    assert "its cosine is" in found.builds[built.id].misses[0]


def test_distill_raises_the_cosine(model, graph, context):
    noisy = add_noise(graph, 0.5)
    before = mean_cosine(noisy, model)
    trained = run_stage("distill", noisy, context, epochs=8, precision="fp32", learning_rate=0.03)
    assert context.facts["training"].startswith("cosine, without labels")
    assert 1 - mean_cosine(trained, model) < 0.7 * (1 - before)


def test_vectors_of_zeros_and_a_build_with_one_answer():
    source, labels = np.eye(4), np.array([[1, 0], [1, 0], [2, 1], [2, 1]])
    tally = Tally(task_of(Model(None, task=TASK)).metrics.values())
    tally.add(Rows(np.zeros((4, 4)), source, labels, np.arange(4)))
    assert tally.values() == {"spearman": 0, "spearman_drop": 0, "cosine": 0, "cosine_min": 0}


def test_a_graph_made_for_one_prompt_takes_no_other():
    with pytest.raises(InputError, match="was made for 'a: '"):
        task_of(Model(None, task={"uses": TASK, "fixed_prompt": "a: ", "prompt": "b: "}))
