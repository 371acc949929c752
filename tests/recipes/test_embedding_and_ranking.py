"""Pretrained encoders and a reranker on real data. `-s` shows the figures."""

import csv
import json
import os
from pathlib import Path

import numpy as np
import pytest
import yaml

import modelpress

pytestmark = pytest.mark.pretrained

RECIPE = Path(__file__).parents[2] / "recipes/embeddings.yaml"
QUERIES, PASSAGES = 70, 5


def metrics_of(manifest):
    metrics = {name: build["metrics"] for name, build in manifest["builds"].items()}
    print(json.dumps({"data": manifest["data"], "source": manifest["source"], **metrics}, indent=1))
    assert manifest["status"] == "passed"
    return metrics


def test_minilm_in_int8_on_the_sts_benchmark(project):
    from sentence_transformers import SentenceTransformer

    if not (path := os.environ.get("MODELPRESS_STS")):
        pytest.skip("set MODELPRESS_STS to the STS benchmark's stsb-en-dev.csv")
    stages = [x for x in yaml.safe_load(RECIPE.read_text())["stages"] if x["uses"] != "benchmark"]
    overrides = {"data.path": str(Path(path).resolve()), "stages": stages}
    metrics = metrics_of(modelpress.run(RECIPE, overrides=overrides, artifacts=project.artifacts))
    for found in (metrics["onnx-int8"], metrics["openvino-int8"]):
        assert found["cosine"] >= 0.995 and found["spearman_drop"] <= 0.2 and found["size_mb"] <= 26

    texts = RECIPE.with_name("sentences.txt").read_text(encoding="utf-8").splitlines()[-20:]
    texts.append(" ".join(texts))  # Past the repository's 256 tokens.
    expected = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2").encode(texts)
    build = modelpress.load(project.artifacts / "embeddings/latest/onnx-fp32")
    np.testing.assert_allclose(build.predict(texts), expected, atol=1e-5)


def xquad_rows(path):
    """Evenly spread questions, each with its paragraph and the closest others by TF-IDF."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    articles = json.loads(path.read_text(encoding="utf-8"))["data"]
    paragraphs = [paragraph for article in articles for paragraph in article["paragraphs"]]
    passages = [paragraph["context"] for paragraph in paragraphs]
    questions = [(qa["question"], n) for n, each in enumerate(paragraphs) for qa in each["qas"]]
    words = TfidfVectorizer(stop_words="english")
    index = words.fit_transform(passages)
    for question, own in questions[:: len(questions) // QUERIES]:
        closeness = (index @ words.transform([question]).T).toarray().ravel()
        closeness[own] = np.inf
        for number in np.argsort(-closeness, kind="stable")[:PASSAGES]:
            yield question, passages[number], int(number == own)


def test_a_cross_encoder_in_int8_on_xquad(project, labelled_data):
    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    rows = list(xquad_rows(labelled_data / "xquad/xquad.en.json"))
    with (project.folder / "xquad.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("query", "passage", "relevance"), *rows])
    int8 = [{"uses": "quantize", "scheme": "dynamic"}, {"uses": "onnx", "id": "int8"}]
    model = {"uses": "transformers", "name": name}
    data = {"uses": "text", "path": "xquad.csv", "calibration": 40}
    stages = ["torchscript", "simplify", *int8, "evaluate"]
    project.write_recipe(stages, model=model, data=data)
    assert metrics_of(project.run())["int8"]["ndcg10_drop"] <= 0.5

    from sentence_transformers import CrossEncoder

    project.write_recipe(["torchscript", "simplify", "onnx"], model=model, data=data)
    project.run()
    pairs = [row[:2] for row in rows[:PASSAGES]]
    found = modelpress.load(project.artifacts / "tiny/latest/onnx").predict(pairs)
    np.testing.assert_allclose(found, CrossEncoder(name).predict(pairs), atol=1e-4)


def test_dinov2_embeds_photos_as_the_pipeline_does(project, labelled_data):
    import transformers

    name = "facebook/dinov2-small"
    model = {"uses": "transformers", "name": name}
    project.write_recipe(["torchscript", "simplify", "onnx"], model=model, data=None)
    project.run()
    photos = list(map(str, sorted((labelled_data / "coco").rglob("*.jpg"))[:2]))
    processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")
    pipeline = transformers.pipeline("image-feature-extraction", name, image_processor=processor)
    expected = np.concatenate(pipeline(photos, pool=True))
    found = modelpress.load(project.artifacts / "tiny/latest/onnx").predict(photos)
    print("largest difference:", np.abs(found - expected).max())
    np.testing.assert_allclose(found, expected, atol=1e-3)
