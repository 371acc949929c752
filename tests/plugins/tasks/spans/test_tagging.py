"""Token classification, against transformers' pipeline and seqeval."""

import random

import numpy as np
import pytest
import transformers
from seqeval.metrics import classification_report, f1_score

from modelpress.api import Batch, InputError, Rows, Split, Tally, task_of
from modelpress.serving.prediction import predict
from modelpress_plugins.tasks.spans.tag_metrics import EntityF1, EntityKL, kl, tagged
from tests.plugins.tasks.spans import reference, tiny

TEXTS = [tiny.text(n, n) for n in (70, 1, 9, 25, 4)] + ["", "  Bobbys,Anna.\n Romé [SEP] "]


def predicted(model, texts):
    return predict(task_of(model), lambda *inputs: model.run(inputs), texts, None)


def figures(model, data, size=8):
    task = task_of(model)
    tally = Tally(task.metrics.values())
    fixed = model.inputs[0].shape[0]
    split = Split(data, range(len(data)), fixed if isinstance(fixed, int) else None)
    for batch in split.batches(size):
        outputs = model.run(batch.inputs)
        tally.add(task.rows(batch, outputs, outputs))
    return tally.values()


@pytest.mark.filterwarnings("ignore:Tokenizer does not support real words")
@pytest.mark.parametrize("family", ["Bert", "Roberta"])
def test_each_strategy_gives_the_pipelines_entities_in_texts_of_any_length(tmp_path, family):
    folder = tiny.save(tmp_path, "TokenClassification", family)
    pipeline = transformers.pipeline("token-classification", str(folder))
    for strategy in ("simple", "first", "average", "max"):
        task = {"uses": "token-classification", "aggregation_strategy": strategy}
        results = predicted(tiny.opened(folder, task=task), TEXTS)
        for text, result in zip(TEXTS, results, strict=True):
            expected = pipeline(text, aggregation_strategy=strategy, stride=tiny.LENGTH // 4)
            reference.assert_same(result, expected)
        assert results[0][-1]["end"] > 0.9 * len(TEXTS[0])


def test_a_fixed_shape_predicts_the_same(tagger):
    fixed = tiny.opened(tagger, inputs=[[2, tiny.LENGTH]] * 3)
    expected = predicted(tiny.opened(tagger), TEXTS)
    for ours, theirs in zip(predicted(fixed, TEXTS), expected, strict=True):
        reference.assert_same(ours, theirs)


@pytest.mark.parametrize("inputs", [None, [["batch", "length"]]], ids=["mask", "no mask"])
def test_every_token_of_a_long_text_is_one_row(tagger, inputs):
    model, texts = tiny.opened(tagger, inputs=inputs), [tiny.text(61, 0)]
    task = task_of(model)
    batch = Batch(task.prepare(texts)).with_raw(texts)
    assert (batch.inputs[0] == 0).any() == (inputs is None)  # Only a mask can hide padding.
    echo = [np.eye(20)[batch.inputs[0]]]
    task.labels = list("abcdefghijklmnopqrst")
    ids = transformers.AutoTokenizer.from_pretrained(tagger)(texts[0], verbose=False).input_ids
    rows = task.rows(batch, echo, echo)
    assert rows.output["log_probabilities"].argmax(1).tolist() == ids[1:-1]


@pytest.mark.parametrize("prefixes", ["BI", "I", "IE", "BIES"])
def test_f1_is_seqevals_on_any_sequence_of_tags(prefixes):
    rng = random.Random(0)
    tags = ["O"] + [f"{prefix}-{kind}" for prefix in prefixes for kind in ("PER", "WORK-OF-ART")]
    for _ in range(40):
        truth = [[tags[1]]] + [rng.choices(tags, k=rng.randint(1, 9)) for _ in range(4)]
        guess = [[t if rng.random() < 0.7 else rng.choice(tags) for t in row] for row in truth]
        scores = np.eye(len(tags))[[tags.index(tag) for row in guess for tag in row]]
        samples = np.repeat(np.arange(5), list(map(len, truth)))
        ours = EntityF1()
        ours.add(Rows(tagged(scores, tags), None, np.concatenate(truth), samples))
        assert ours.value() == pytest.approx(100 * f1_score(truth, guess, zero_division=0))
        report = classification_report(truth, guess, output_dict=True, zero_division=0)
        expected = {kind: 100 * row["f1-score"] for kind, row in report.items() if " " not in kind}
        assert ours.by_class() == pytest.approx(expected)


def test_f1_judges_first_pieces_and_only_the_types_that_both_sides_have(tagger, tmp_path):
    theirs = transformers.pipeline("token-classification", str(tagger))
    sentences = [tiny.words(3 + seed % 5, seed) for seed in range(21)]
    guess = [reference.tags_of_first_pieces(theirs.model, theirs.tokenizer, s) for s in sentences]
    rng = random.Random(0)
    truth = [[rng.choice([t, t, "O", "B-PER"]).replace("MISC", "ORG") for t in s] for s in guess]
    records = [{"tokens": s, "ner_tags": t} for s, t in zip(sentences, truth, strict=True)]
    path = tiny.write_lines(tmp_path / "a.jsonl", records)

    def without(kind, rows):
        return [["O" if kind in tag else tag for tag in row] for row in rows]

    shared = 100 * f1_score(without("ORG", truth), without("MISC", guess))
    assert 0 < 100 * f1_score(truth, guess) < shared < 100
    for model in (tiny.opened(tagger), tiny.opened(tagger, inputs=[[4, tiny.LENGTH]] * 3)):
        assert figures(model, tiny.samples("conll", path, model))["f1"] == pytest.approx(shared)
    everything = figures(model, tiny.samples("conll", path, model, all_types=True))
    assert everything["f1"] == pytest.approx(100 * f1_score(truth, guess))


def test_ready_tensors_are_scored_without_padding_and_special_tokens(tagger):
    model = tiny.opened(tagger)
    task = task_of(model)
    inputs = task.prepare(["Ann sees Rome", "bob"])
    source = model.run(inputs)
    labels = source[0].argmax(2)
    wrong = np.where(np.isin(inputs[0], (0, 2, 3))[..., None], -source[0], source[0])
    rows = task.rows(Batch(inputs, labels), [wrong], source)
    tally = Tally(task.metrics.values())
    tally.add(rows)
    assert rows.samples.tolist() == [0, 0, 0, 1]
    assert tally.values() == {"f1": 100, "f1_drop": 0, "agreement": 100, "kl": 0, "entity_kl": 0}
    with pytest.raises(InputError, match="a token has the label 7, and the model has the tags"):
        task.rows(Batch(inputs, np.full_like(labels, 7)), source, source)


def test_one_lost_entity_is_not_hidden_by_a_thousand_plain_words():
    source = np.tile([20.0, 0], (1001, 1))
    output, source[0] = source.copy(), [0, 20]
    rows = Rows(*(tagged(x, ["O", "B-PER"]) for x in (output, source)), None, np.zeros(1001, int))
    measure = EntityKL()
    measure.add(rows)
    assert (measure.value(), kl(rows).mean()) == pytest.approx((20, 20 / 1001), rel=1e-4)


def test_bad_inputs_and_options_are_named(tagger):
    with pytest.raises(InputError, match=r"takes a text, not \('a', 'b'\)"):
        predicted(tiny.opened(tagger), [("a", "b")])
    with pytest.raises(InputError, match="stride is 22, and a window has room for 22 tokens"):
        task_of(tiny.opened(tagger, task={"uses": "token-classification", "stride": 22}))
    with pytest.raises(InputError, match=r"model\.labels has 2 names, but the model scores 7"):
        predicted(tiny.opened(tagger, labels=["O", "B-X"]), ["Ann"])
    with pytest.raises(InputError, match="reads start and end logits"):
        predicted(tiny.opened(tagger, task="question-answering"), [("who", "Ann")])
