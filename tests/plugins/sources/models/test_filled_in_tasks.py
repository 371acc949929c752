"""What `evaluate` measures with the task that `timm` or `transformers` fills in, and without."""

import dataclasses

import numpy as np
import pytest

from modelpress.api import Context
from modelpress.testing import build, import_graph, run_stage, split_of

TINY = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
COUNT = 12
CLASSES = np.arange(COUNT) % 3
QUANTITIES = np.random.default_rng(0).normal(size=(COUNT, 3)).astype("f4")
UNLABELLED = {"agreement", "kl"}
LABELLED = UNLABELLED | {"top1", "top5", "top1_drop", "top5_drop"}
EMBEDDING = {"cosine", "cosine_min"}


def assert_measures(model, folder, cases):
    """Each case is labels, and the metrics that they must give with the task and without.

    Only the task tells that an output is an embedding.
    """
    built = build("onnx", import_graph(model), folder / "build")
    samples = zip(*(model.random_inputs(seed) for seed in range(COUNT)), strict=True)
    inputs = [np.concatenate(arrays)[:COUNT] for arrays in samples]
    for labels, expected in cases:
        splits = {"evaluation": split_of(*inputs, labels=labels)}
        for source in [model, dataclasses.replace(model, task=None)] if model.task else [model]:
            found = run_stage("evaluate", [built], Context(None, source, splits)).builds[built.id]
            wanted = expected if source.task else expected - EMBEDDING
            assert (set(found.metrics), found.error) == (wanted, None)


@pytest.mark.parametrize(
    ("classes", "cases"),
    [
        (0, [(None, EMBEDDING), (CLASSES, EMBEDDING)]),
        (3, [(None, UNLABELLED), (CLASSES, LABELLED), (QUANTITIES, set())]),
    ],
)
def test_timm(load, tmp_path, classes, cases):
    options = {"pretrained": False, "num_classes": classes, "inputs": [1, 3, 32, 32]}
    model = load("timm", name="test_resnet", **options)
    assert model.task.uses == ("image-classification" if classes else "feature-extraction")
    assert_measures(model, tmp_path, cases)


HEADS = {
    "none": ("BertModel", {}, [(None, EMBEDDING)]),
    "multi-label": (
        "BertForSequenceClassification",
        {"num_labels": 3, "problem_type": "multi_label_classification"},
        [((QUANTITIES > 0).astype(np.int64), UNLABELLED)],
    ),
    "one number": ("BertForSequenceClassification", {"num_labels": 1}, [(QUANTITIES[:, 0], set())]),
    "regression": (
        "BertForSequenceClassification",
        {"num_labels": 3, "problem_type": "regression"},
        [(QUANTITIES, set())],
    ),
}


@pytest.mark.parametrize("head", HEADS)
def test_transformers(load, tmp_path, head):
    transformers = pytest.importorskip("transformers")
    architecture, settings, cases = HEADS[head]
    config = transformers.BertConfig(vocab_size=8, max_position_embeddings=12, **TINY, **settings)
    getattr(transformers, architecture)(config).save_pretrained(tmp_path / "bert")
    model = load("transformers", name="bert", inputs=[[1, 6], [1, 6]])
    assert (model.task is not None) == (head in ("none", "multi-label"))
    assert_measures(model, tmp_path, cases)
