"""Cross-encoders in each stage and in `predict`, against sentence-transformers and scikit-learn."""

import itertools
import shutil

import numpy as np
import pytest
import torch
from sentence_transformers import CrossEncoder
from sklearn.metrics import ndcg_score

import modelpress
from modelpress.api import Batch, InputError, Model, Tally, execute, task_of
from modelpress.testing import build, import_graph, run_stage
from tests.plugins.tasks.tiny_text import (
    add_noise,
    context_of,
    edit_json,
    opened,
    predicted,
    samples_of,
    save_bert,
    sentences,
)

TASK = "text-ranking"
PAIRS = list(zip(sentences(12) * 7, sentences(84, seed=1), strict=True))
RELEVANCE = np.random.default_rng(0).integers(0, 3, len(PAIRS))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranking")
    save_bert(folder / "model", "BertForSequenceClassification", num_labels=1)
    rows = [f"{q},{p},{r}\n" for (q, p), r in zip(PAIRS, RELEVANCE, strict=True)]
    (folder / "passages.csv").write_text("".join(["query,passage,relevance\n", *rows]))
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return opened(folder / "model", task=TASK)


@pytest.fixture(scope="module")
def graph(model):
    return import_graph(model)


@pytest.fixture
def context(model, folder, tmp_path):
    return context_of(model, samples_of(model, folder / "passages.csv"), tmp_path)


@pytest.fixture
def copy(folder, tmp_path):
    return shutil.copytree(folder / "model", tmp_path / "copy")


def assert_scores(model, folder):
    pairs = [*PAIRS[:3], ("w1 " * 30, "w2 " * 20)]
    expected = CrossEncoder(str(folder), device="cpu").predict(pairs)
    np.testing.assert_allclose(predicted(model, pairs), expected, atol=1e-5)


@pytest.mark.parametrize(
    "saved",
    [
        {"sbert_ce_default_activation_function": "torch.nn.modules.linear.Identity"},
        {"sentence_transformers": {"activation_fn": "torch.nn.modules.activation.Tanh"}},
        {"sentence_transformers": {"version": "4.1.0"}},
    ],
)
def test_the_activation_of_older_releases(copy, saved):
    edit_json(copy / "config.json", **saved)
    assert_scores(opened(copy), copy)


def test_the_newest_layout(folder, tmp_path):
    saved = CrossEncoder(str(folder / "model"), activation_fn=torch.nn.Identity(), max_length=10)
    saved.save(str(tmp_path), create_model_card=False)
    assert_scores(opened(tmp_path), tmp_path)
    settings = tmp_path / "config_sentence_transformers.json"
    edit_json(settings, activation_fn="torch.nn.Softplus")
    with pytest.raises(InputError, match=r"Softplus.*activation: none"):
        opened(tmp_path, task=TASK)
    assert opened(tmp_path, task={"uses": TASK, "activation": "none"}).task.uses == TASK
    edit_json(settings, prompts={"query": "query : "}, default_prompt_name="query")
    model = opened(tmp_path)
    assert model.task is None and "default prompt" in model.notes[0]


def test_only_the_recipe_tells_a_plain_head_of_one_label_from_a_regression(folder, model, tmp_path):
    assert opened(folder / "model").task is None
    assert_scores(model, folder / "model")
    with pytest.raises(InputError, match="has 2 labels"):
        opened(save_bert(tmp_path, "BertForSequenceClassification"), task=TASK)


def test_single_texts_still_run(model, graph, tmp_path):
    (tmp_path / "texts.csv").write_text("text,label\nw1,0.5\nw2 w3,1\nw4,0\n")
    samples = samples_of(model, tmp_path / "texts.csv")
    built = build("onnx", graph, tmp_path / "build")
    found = run_stage("evaluate", [built], context_of(model, samples)).builds[built.id]
    assert found.metrics == {"rank_agreement": 100} and "no passages" in samples.notes[0]


def tallied(queries, scores, source, relevance):
    """In shuffled batches of four, the last of them filled up."""
    task = task_of(Model(None, task={"uses": TASK, "activation": "none"}))
    tally, order = Tally(task.metrics.values()), np.random.default_rng(0).permutation(len(scores))
    for start in range(0, len(order), 4):
        rows = np.resize(order[start : start + 4], 4)
        batch = Batch([rows], relevance[rows], max(0, start + 4 - len(order)))
        batch = batch.with_raw([(str(query), "") for query in queries[rows]])
        tally.add(task.rows(batch, [scores[rows, None]], [source[rows, None]]))
    return tally.values()


def test_the_metrics_judge_each_query_whole_with_ties_and_without_relevant_passages():
    rng, queries = np.random.default_rng(1), np.repeat(np.arange(6), [25, 11, 4, 2, 1, 3])
    scores, source = rng.integers(0, 6, (2, len(queries))).astype(np.float32)
    relevance = rng.integers(0, 4, len(queries)) * (queries != 5)
    lists = [queries == query for query in (0, 1, 2, 3, 5)]
    after, before = (
        100 * np.mean([ndcg_score([relevance[each]], [side[each]], k=10) for each in lists])
        for side in (scores, source)
    )
    pairs = [pair for each in lists for pair in itertools.combinations(each.nonzero()[0], 2)]
    kept = [np.sign((scores[i] - scores[j]) * (source[i] - source[j])) for i, j in pairs]
    gaps = [abs(source[i] - source[j]) for i, j in pairs]
    assert tallied(queries, scores, source, relevance) == pytest.approx(
        {
            "ndcg10": after,
            "ndcg10_drop": before - after,
            "rank_agreement": 50 + 50 * np.average(kept, weights=gaps),
        }
    )


def test_pairs_that_share_no_query_are_one_list():
    source = np.array([0.0, 1, 3])
    found = tallied(np.arange(3), np.array([1.0, 0, 3]), source, source)
    assert found == {"rank_agreement": pytest.approx(100 * 5 / 6)}


def test_a_run_and_its_builds_predictions(project, folder):
    search = {"uses": "search", "trials": 2, "maximize": "rank_agreement"}
    rounding = {"choose": ["nearest", "compensated"]}
    search["stages"] = [{"uses": "quantize", "scheme": "dynamic", "rounding": rounding}, "onnx"]
    path = str(folder / "passages.csv")
    project.write_recipe(
        ["torchscript", "simplify", {"uses": "onnx", "id": "fp32"}, search, "validate", "evaluate"],
        model={"uses": "transformers", "name": str(folder / "model"), "task": TASK},
        data={"uses": "text", "path": path, "calibration": 30, "tuning": 10},
    )
    manifest = project.run()
    sizes = {name: split["samples"] for name, split in manifest["data"].items()}
    assert sizes == {"calibration": 35, "tuning": 14, "evaluation": 35}
    assert manifest["status"] == "passed"
    for record in manifest["builds"].values():
        assert {"ndcg10", "ndcg10_drop", "rank_agreement"} <= record["metrics"].keys()
    loaded = modelpress.load(project.artifacts / "tiny/latest/fp32")
    expected = CrossEncoder(str(folder / "model"), device="cpu").predict(PAIRS)
    np.testing.assert_allclose(loaded.predict(PAIRS), expected, atol=1e-5)
    assert loaded.predict(PAIRS[0]) == pytest.approx(expected[0], abs=1e-5)


def test_rank_agreement_is_quantizes_budget(graph, context):
    run_stage("quantize", graph.copy(), context, scheme="dynamic")
    assert "rank_agreement at least 99.8" in context.facts["budget"]


def test_a_ruined_model_misses_by_its_rank_agreement(graph, context, tmp_path):
    built = build("onnx", add_noise(graph, 3), tmp_path / "build")
    found = run_stage("validate", [built], context, max_spread_error=None)
    assert "its rank_agreement is" in found.builds[built.id].misses[0]


def test_distill_brings_the_scores_back(model, graph, context):
    inputs, noisy = model.tokenize(PAIRS), add_noise(graph, 0.3)
    before = np.abs(execute(noisy, inputs)[0] - model.run(inputs)[0]).mean()
    trained = run_stage("distill", noisy, context, epochs=8, precision="fp32")
    assert context.facts["training"].startswith("rank_agreement, with labels")
    assert np.abs(execute(trained, inputs)[0] - model.run(inputs)[0]).mean() < 0.7 * before
