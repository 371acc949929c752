"""The templates' models on public data: int8 keeps their F1, and fp32 predicts as PyTorch does."""

import json
from pathlib import Path

import pytest
import transformers

import modelpress
from modelpress.templates import write_template
from tests.plugins.tasks.spans import reference, tiny

pytestmark = pytest.mark.pretrained

TAGGER, ANSWERER = "dslim/bert-base-NER", "distilbert/distilbert-base-cased-distilled-squad"
STAGES = [
    {"uses": "quantize", "scheme": "dynamic"},
    {"uses": "onnx", "id": "int8"},
    {"uses": "validate", "samples": 4},
    "evaluate",
    {"uses": "onnx", "id": "fp32", "from": "simplify"},
]


def fp32_after_checking_int8(folder, name, data):
    manifest = tiny.run(folder, {"name": name}, data, STAGES)
    int8 = manifest["builds"]["int8"]
    print(manifest["source"]["metrics"], int8["metrics"], int8["standard_errors"])
    assert manifest["source"]["metrics"]["f1"] > 60
    assert int8["verdict"] == "passed" and int8["metrics"]["f1_drop"] <= 0.5
    return modelpress.load(Path(manifest["directory"]) / "fp32", threads=1)


def test_bert_on_universal_ner(labelled_data, tmp_path):
    sentences = (labelled_data / "uner/en_ewt-ud-dev.iob2").read_text().split("\n\n")[::2]
    (tmp_path / "half.iob2").write_text("\n\n".join(sentences))
    data = {"uses": "conll", "path": "half.iob2", "calibration": 100}
    build = fp32_after_checking_int8(tmp_path, TAGGER, data)

    texts = [block.partition("# text = ")[2].partition("\n")[0] for block in sentences]
    texts = [*texts[:600:50], " ".join(texts[:45])]
    pipeline = transformers.pipeline("token-classification", TAGGER)
    assert len(pipeline.tokenizer(texts[-1], verbose=False).input_ids) > 512
    for strategy, chosen in (("simple", texts[:-1]), ("first", texts)):
        results = build.predict(chosen, aggregation_strategy=strategy, batch_size=4)
        assert any(results)
        for text, result in zip(chosen, results, strict=True):
            reference.assert_same(result, pipeline(text, aggregation_strategy=strategy, stride=128))


def test_distilbert_on_xquad(labelled_data, tmp_path):
    articles = json.loads((labelled_data / "xquad/xquad.en.json").read_text())["data"]
    paragraphs = [paragraph for article in articles for paragraph in article["paragraphs"]]
    records = [{"context": p["context"], **asked} for p in paragraphs for asked in p["qas"]][::6]
    data = {"uses": "squad", "path": tiny.write_lines(tmp_path / "a.jsonl", records)}
    build = fp32_after_checking_int8(tmp_path, ANSWERER, data | {"calibration": 20})

    pairs = sorted(((r["question"], r["context"]) for r in records), key=lambda pair: len(pair[1]))
    pairs = pairs[::-50]
    module = transformers.AutoModelForQuestionAnswering.from_pretrained(ANSWERER)
    tokenizer = transformers.AutoTokenizer.from_pretrained(ANSWERER)
    assert len(tokenizer(*pairs[0], verbose=False).input_ids) > 384
    expected = [reference.answer(module, tokenizer, *pair) for pair in pairs]
    reference.assert_same(build.predict(pairs, batch_size=4), expected)


@pytest.mark.parametrize("template", ["tagging", "answering"])
def test_the_template_runs_as_it_stands(project, template):
    project.recipe.unlink()
    write_template(template, project.folder)
    assert project.run()["status"] == "passed"
