"""Question answering, against a search of every span and against scores worked out on paper."""

import numpy as np
import pytest
import transformers

from modelpress.api import Batch, InputError, Rows, Tally, task_of
from modelpress.serving.prediction import predict
from modelpress_plugins.tasks.spans.answer_metrics import Answer, exact_match, f1
from tests.plugins.tasks.spans import reference, tiny

PAIRS = [("who sees", tiny.text(n, n)) for n in (60, 1, 2, 9, 25, 4, 3)]


def predicted(model, pairs):
    return predict(task_of(model), lambda *inputs: model.run(inputs), pairs, None)


@pytest.mark.parametrize("family", ["Bert", "Roberta"])
def test_the_answer_is_the_best_of_all_spans_in_all_windows(tmp_path, family):
    folder = tiny.save(tmp_path, "QuestionAnswering", family)
    module = transformers.AutoModelForQuestionAnswering.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    seen = []
    for options in [
        {},
        {"handle_impossible_answer": True, "max_answer_len": 1},
        {"align_to_words": False, "max_seq_len": 18, "doc_stride": 3},
    ]:
        model = tiny.opened(folder, task={"uses": "question-answering", **options})
        expected = [reference.answer(module, tokenizer, *pair, **options) for pair in PAIRS]
        reference.assert_same(predicted(model, PAIRS), expected)
        assert expected not in seen
        seen.append(expected)


def test_a_context_has_no_answer_only_if_none_of_its_windows_has_one(answerer):
    task = {"uses": "question-answering", "handle_impossible_answer": True}
    task = task_of(tiny.opened(answerer, task=task))
    pairs = [("who", "in " * 48 + "Bobbys ."), ("who bob", "in " * 50)]
    ids = task.prepare(pairs)[0]
    bob = 5 + tiny.PIECES.index("bob")
    logits = np.select([ids == bob, ids == 2, ids == 0], [40.0, 20.0, 99.0])
    expected = [
        {"answer": "Bobbys", "score": 1, "start": 144, "end": 150},
        {"answer": "", "score": 1, "start": 0, "end": 0},
    ]
    reference.assert_same(task.decode([logits, logits], pairs), expected)


def test_a_model_that_pads_on_the_left_gets_the_context_first(tmp_path):
    task = task_of(tiny.opened(tiny.save(tmp_path, "QuestionAnswering", padding_side="left")))
    pairs = [("who", "in Rome"), ("who", "in " * 30 + "Rome")]
    ids = task.prepare(pairs)[0]
    assert ids[0, -6:].tolist() == [2, 9, 7, 3, 11, 3]
    found = task.decode([20.0 * (ids == 7)] * 2, pairs)
    assert [(item["answer"], item["start"]) for item in found] == [("Rome", 3), ("Rome", 90)]


def test_mappings_and_long_questions_are_taken_and_other_inputs_named(answerer):
    model, (question, context) = tiny.opened(answerer), PAIRS[0]
    given = [{"question": question, "context": context}, ("who " * 99, context)]
    reference.assert_same(
        predicted(model, given), predicted(model, [PAIRS[0], ("who " * 4, context)])
    )
    for item in ["ab", ("who", " "), {"question": "who"}, ("a", "b", "c")]:
        with pytest.raises(InputError, match=r"takes \(question, context\), or a mapping"):
            predicted(model, [item])
    with pytest.raises(InputError, match="max_seq_len is 99, and the model takes 24 tokens"):
        task_of(tiny.opened(answerer, task={"uses": "question-answering", "max_seq_len": 99}))


@pytest.mark.parametrize(
    ("given", "right", "expected"),
    [
        ("The  Eiffel Tower!", ["eiffel tower"], (100, 100)),
        ("tower of Paris", ["London", "an iron tower"], (40, 0)),
        ("no no no", ["no no yes"], (200 / 3, 0)),
        ("theatre", ["atre"], (0, 0)),
        ("U.S.", ["US"], (100, 100)),
        ("", [], (100, 100)),
        ("Paris", [], (0, 0)),
        ("", ["the", "Paris"], (0, 0)),
    ],
)
def test_f1_and_exact_match_are_squads(given, right, expected):
    rows = Rows(np.array([Answer(given, [])]), None, np.array([{"answers": right}]), np.arange(1))
    assert (*f1(rows), *exact_match(rows)) == pytest.approx(expected)


@pytest.mark.parametrize("has_texts", [True, False])
def test_harm_to_the_end_logits_counts_and_harm_to_padding_does_not(answerer, has_texts):
    model = tiny.opened(answerer)
    task = task_of(model)
    batch = Batch(task.prepare(PAIRS)).with_raw(PAIRS if has_texts else None)
    start, end = source = model.run(batch.inputs)

    def measured(outputs):
        tally = Tally(task.metrics.values())
        tally.add(task.rows(batch, outputs, source))
        return tally.values()

    padded = [np.where(batch.inputs[1], logits, 99) for logits in source]
    assert measured(padded) == {"agreement": 100, "kl": 0}
    harmed = measured([start, -end])
    assert harmed["agreement"] < 70 and harmed["kl"] > task.fidelity.limit
