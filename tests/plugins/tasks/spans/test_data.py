"""The data sources `conll` and `squad`, and `text` in their place."""

import json

import pytest

from modelpress.api import InputError
from tests.plugins.tasks.spans import tiny

TEXTS = ["Ann bob sees #Rome", "# in Rome"]
TAGS = [["B-PER", "I-PER", "O", "B-LOC"], ["O", "O", "B-LOC"]]
PLAIN = "Ann B-PER\nbob I-PER\nsees O\n#Rome B-LOC\n\n# O\nin O\nRome B-LOC\n"


def columns(row, above=""):
    blocks = [
        above + "".join(row.format(n, *line.split()) for n, line in enumerate(lines, start=1))
        for lines in (block.splitlines() for block in PLAIN.split("\n\n"))
    ]
    return "\n".join(blocks)


def records(tags=TAGS, keys=("tokens", "ner_tags")):
    pairs = zip(map(str.split, TEXTS), tags, strict=True)
    return [dict(zip(keys, pair, strict=True)) for pair in pairs]


def lines(items):
    return "\n".join(map(json.dumps, items))


CONLL = {
    "plain.txt": PLAIN,
    "windows.conll": "\ufeff" + f"\n{PLAIN}\n\n".replace("\n", " \r\n").replace("B-PER", "b-per"),
    "eng.testa": "-DOCSTART- -X- -X- O\n\n" + columns("{1} NNP B-NP {2}\n"),
    "uner.iob2": columns("{0}\t{1}\t{2}\t-\t-\n", "# sent_id = 1\n# text = a b O\n"),
    "nested.tsv": columns("{0}\t{1}\t{2}\tO\n", "#\thttp://example.org\t[2009]\n"),
    "comments.bio": columns("{1}\t{2}\n", "# first one\n"),
    "names.jsonl": lines(records()),
    "array.json": json.dumps(records(keys=("Words", "Labels")), indent=1),
    "numbers.jsonl": lines(records([[3, 4, 0, 5], [0, "0", 5.0]])),
}


@pytest.fixture(scope="module")
def models(tagger, answerer):
    return {"conll": tiny.opened(tagger), "squad": tiny.opened(answerer)}


@pytest.fixture
def read(models, tmp_path):
    def read(kind, content, name="a.txt", uses=None, **options):
        (tmp_path / name).write_bytes(content.encode())
        data = tiny.samples(uses or kind, tmp_path / name, models[kind], **options)
        batch = data.batch(range(len(data)))
        key = "tags" if kind == "conll" else "answers"
        labels = None if batch.labels is None else [list(label[key]) for label in batch.labels]
        return batch.raw, labels, " ".join(data.notes)

    return read


@pytest.mark.parametrize("uses", ["conll", "text"])
@pytest.mark.parametrize("name", CONLL)
def test_every_form_of_tagged_words_reads_alike(read, name, uses):
    texts, tags, notes = read("conll", CONLL[name], name, uses)
    assert (texts, tags) == (TEXTS, TAGS)
    assert "no entity of the model's type(s) MISC" in notes
    assert ("are numbers, which are read in the model's order" in notes) == ("numbers" in name)


def test_tags_may_have_another_order_other_names_or_be_withheld(read):
    numbered, order = lines(records([[1, 2, 0, 3], [0, 0, 3]])), ["O", "B-PER", "I-PER", "B-LOC"]
    assert read("conll", numbered, tags=order)[1] == TAGS
    assert read("conll", numbered, uses="text", classes=order)[1] == TAGS
    renamed = PLAIN.replace("LOC", "GPE")
    assert read("conll", renamed, classes={"GPE": "LOC"})[1] == TAGS
    _, tags, notes = read("conll", renamed)
    assert tags[1] == ["O"] * 3 and "the model has no tag for GPE" in notes
    for withheld in (columns("{1} _\n"), columns("{1} O\n"), columns("{1}\n")):
        texts, tags, notes = read("conll", withheld)
        assert (texts, tags) == (TEXTS, None) and "has no tagged entities" in notes


PAIRS = [("who", "Ann sees Rome"), ("who sees", "Ann sees Rome")]
ANSWERS = [["Ann", "Ann sees"], []]
ASKED = [
    {"id": "q1", "question": "who", "answers": [{"text": text} for text in ANSWERS[0]]},
    {"question": "who sees", "answers": [], "is_impossible": True},
]
FLAT = [
    {"question": question, "context": context, "answers": {"text": answers}}
    for (question, context), answers in zip(PAIRS, ANSWERS, strict=True)
]
NESTED = json.dumps({"data": [{"paragraphs": [{"context": PAIRS[0][1], "qas": ASKED}]}]}, indent=1)


@pytest.mark.parametrize("uses", ["squad", "text"])
@pytest.mark.parametrize(
    "content",
    [NESTED, f"\ufeff{lines(FLAT)}\r\n\r\n", json.dumps(FLAT), json.dumps({"data": FLAT})],
    ids=["squad", "lines", "array", "data"],
)
def test_every_form_of_answered_questions_reads_alike(read, content, uses):
    pairs, answers, notes = read("squad", content, uses=uses)
    assert (pairs, answers) == (PAIRS, ANSWERS)
    assert "set handle_impossible_answer" in notes


@pytest.mark.parametrize("kind", ["conll", "squad"])
def test_a_plain_table_is_read_without_its_labels(read, kind):
    for name, content in {
        "a.csv": "text,label\nAnn O,good\n",
        "a.tsv": "sentence\tlabel\nAnn O\tO\n",
        "a.jsonl": '{"text": "Ann O", "label": 9}',
    }.items():
        assert read(kind, content, name, "text")[:2] == (["Ann O"], None)


def test_questions_without_answers_have_no_labels(read):
    assert read("squad", "Question,Context\nwho,Ann\n", uses="text")[:2] == ([("who", "Ann")], None)
    assert read("squad", '{"question": "who", "context": "Ann"}')[:2] == ([("who", "Ann")], None)


FAULTS = [
    ("conll", PLAIN.replace("sees O", "sees"), r"a\.txt:3 has 1 filled column\(s\), and most"),
    ("conll", PLAIN.replace("sees O", "sees ?"), r"a\.txt:3 has the tag '\?', which is not O"),
    ("conll", "Ann B-CAT\n", "has the entity types CAT, and the model has LOC, MISC, PER"),
    ("conll", "\n", "has no samples"),
    ("conll", lines(records([["O"], ["O"]])), r"a\.txt:1 has 4 tokens and 1 tags"),
    ("conll", lines(records([[0] * 4, [0, 7, 0]])), r"a\.txt:2, token 2 has the tag 7, and"),
    ("conll", lines(records([[3] * 4, [0, 0.5, 0]])), r"token 2 has the tag 0\.5"),
    ("conll", lines(records([TAGS[0], None])), r"a\.txt:2, token 1 has no tag, though other"),
    ("conll", '{"tokens": ["\\ud800"]}', "token 1 has half of a Unicode character"),
    ("conll", '{"text": "Ann"}', "has no list of `tokens`"),
    ("squad", PLAIN, "is not JSON"),
    ("squad", lines(FLAT)[:-1], r"a\.txt:2 is not valid JSON"),
    ("squad", '{"data": ' + "[" * 100_000, "is nested too deeply"),
    ("squad", '{"data": [3]}', "item 1 of data is 3, not a JSON object"),
    ("squad", NESTED.replace('"Ann"', '"Bob"'), r"paragraph 1, question 1 \(id q1\): the answer"),
    ("squad", NESTED.replace('"who sees"', '""'), "question 2: the question is missing or empty"),
    ("squad", lines([FLAT[0], {**FLAT[1], "answers": None}]), r"a\.txt:2 has no `answers`"),
]


@pytest.mark.parametrize(("kind", "content", "message"), FAULTS, ids=range(len(FAULTS)))
def test_a_bad_record_is_named_when_the_file_opens(models, tmp_path, kind, content, message):
    (tmp_path / "a.txt").write_text(content)
    with pytest.raises(InputError, match=message):
        tiny.samples(kind, tmp_path / "a.txt", models[kind])


def test_labels_for_another_task_are_refused(models, tmp_path):
    with pytest.raises(InputError, match="labelled for the task 'question-answering', and the"):
        tiny.samples("squad", tiny.write_lines(tmp_path / "a", FLAT), models["conll"])


def test_a_fixed_batch_leaves_out_long_labelled_texts_and_cuts_others(tagger, tmp_path):
    path = tiny.write_lines(tmp_path / "a.jsonl", tiny.tagged_sentences(8))
    model = tiny.opened(tagger, inputs=[[2, tiny.LENGTH]] * 3)
    labelled = tiny.samples("conll", path, model)
    assert len(labelled) == 6 and "2 of the 8 samples" in labelled.notes[-1]
    batch = tiny.samples("conll", path, model, labelled=False).batch([0, 1])
    assert (batch.inputs[0] == model.tokenize(batch.raw)[0]).all()
