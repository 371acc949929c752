import dataclasses
import json

import numpy as np
import pytest

from modelpress.api import InputError

EXPECTED = [('Fine, "really"; très bien', 1), ("two\nlines", 0)]
FIRST, SECOND = '"Fine, ""really""; très bien"', '"two\nlines"'
CLEAN = f"text,label\n{FIRST},1\n{SECOND},0\n"
FORMS = {
    "clean.csv": CLEAN,
    "excel.csv": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "mac.csv": CLEAN.replace("\n", "\r"),
    "semicolons.csv": f"sep=;\nText;LABEL\n{FIRST};1.0\n{SECOND};0E+00",
    "tabs.txt": f"label\tsentence\n1\t{FIRST}\n0\t{SECOND}\n",
    "title.csv": f"Reviews, text and all,,\n\n,text,label,\n0,{FIRST},1,\n,,,\n\n1,{SECOND},0,\n",
    "names.csv": f"review , class\n{FIRST}, positive\n{SECOND}, Negative \n",
    "array.json": json.dumps([{"text": t, "label": label} for t, label in EXPECTED], indent=1),
    "lines.jsonl": '\ufeff{"Text": "Fine, \\"really\\"; très bien", "label": 1}\r\n\r\n'
    '{"label": "NEGATIVE", "text": "two\\nlines", "id": {"a": 1}}',
}


@pytest.fixture
def read(load, classifier, tmp_path):
    """Write a file and open it, with a tokenizer that leaves the texts as they are."""

    def read(content, name="data.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        model = classifier(2, labels=["NEGATIVE", "POSITIVE"])
        model = dataclasses.replace(model, tokenize=lambda texts: [np.array(texts)])
        return load("text", model, path=name, **options)

    return read


def rows(samples):
    (texts,), labels, _ = samples.batch(range(len(samples)))
    return texts.tolist() if labels is None else list(zip(texts, labels, strict=True))


@pytest.mark.parametrize("name", FORMS)
def test_tables_as_people_save_them(read, name):
    assert rows(read(FORMS[name], name)) == EXPECTED


def test_another_encoding_is_asked_for_and_not_guessed(read):
    for encoding in ("cp1252", "utf-16"):
        with pytest.raises(InputError, match=r"data\.encoding"):
            read(CLEAN.encode(encoding))
        assert rows(read(CLEAN.encode(encoding), encoding=encoding)) == EXPECTED


def test_a_quotation_mark_in_unquoted_tab_separated_text(read):
    assert rows(read('text\tlabel\n"so" so\t0\n')) == [('"so" so', 0)]


@pytest.mark.parametrize("content", ["text\nyes, well\n", 'text,label\n"yes, well",-1\n'])
def test_without_labels(read, content):
    samples = read(content)
    assert rows(samples) == ["yes, well"] and "top-1" in samples.notes[0]


def test_named_columns_and_classes(read):
    columns = {"text_column": "Q 1", "pair_column": "q_2", "label_column": "same"}
    samples = read("q 1,q 2,same\na,b,y\n", classes={"y": 1}, **columns)
    assert samples.batch([0]).inputs[0].tolist() == [["a", "b"]]
    assert samples.batch([0]).labels.tolist() == [1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("text,label\n", "no rows"),
        ("good,1\nbad,0\n", r"data\.text_column"),
        ("id,label\n1,1\n2,0\n", r"data\.text_column"),
        ('{"text": "cut \\ud83d"}', "half of a Unicode character"),
        ("text,label\na,1\nb,2\n", r"csv:3: it would be 2.*data\.classes"),
        ("text,label\na,neutral\n", "csv:2: the model has no class 'neutral'"),
        ("text,label\na,0.5\n", "no class '0.5'"),
        ("text,label\na,1\n\nb,\n", "csv:4: 'label' is empty"),
        ("label,text\n1,a, b\n", "csv:2 has more fields"),
        ('text,label\n"a,1\nb,0\n', "csv:2 is not valid CSV"),
        ("text,Text\na,b\n", "'text' twice"),
        ('{"text": "a"}\n{"text": \n', "csv:2 is not a JSON object"),
        ('{"text": "a", "label": [1]}', "is a list"),
    ],
)
def test_faults_are_named_by_line(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_a_model_without_a_tokenizer_needs_a_function(load, classifier, tmp_path):
    (tmp_path / "data.csv").write_text("text\nab\nc\n")
    (tmp_path / "codes.py").write_text("def encode(text): return list(text.encode().ljust(3))")
    inputs = [{"shape": ["batch", 3], "dtype": "int64"}]
    with pytest.raises(InputError, match=r"no tokenizer.*model\.preprocess"):
        load("text", classifier(inputs=inputs), path="data.csv")
    samples = load("text", classifier(inputs=inputs, preprocess="codes.py:encode"), path="data.csv")
    assert samples.batch([1, 0]).inputs[0].tolist() == [[99, 32, 32], [97, 98, 32]]
