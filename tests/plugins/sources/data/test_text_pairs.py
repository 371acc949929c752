"""Tables of two texts and a number, for embeddings and for ranking."""

import dataclasses

import numpy as np
import pytest

from modelpress.api import InputError

EMBEDDING, RANKING = "feature-extraction", "text-ranking"
EXPECTED = [("Yes, it is", 'a "b"', 4.5), ("text", "query", 0)]
FORMS = {
    "bare.csv": '"Yes, it is","a ""b""",4.5\ntext,query,0\n',
    "excel.csv": '\ufeff\r\nYes, it is;"a ""b""";4,5;\r\n;;;\r\ntext;query;0;\r\n',
    "decimal_comma.csv": 'sep=;\nYes, it is;"a ""b""";4,5\ntext;query;0\n',
    "unquoted.tsv": 'Yes, it is\ta "b"\t4.50\ntext\tquery\t0',
    "titled.tsv": 'Pairs\n\nid\tScore\tSentence2\tSentence1\n1\t4.5\ta "b"\tYes, it is\n'
    "2\t0\tquery\ttext\n",
    "lines.jsonl": '{"sentence1": "Yes, it is", "sentence2": "a \\"b\\"", "label": 4.5}\n'
    '{"sentence1": "text", "sentence2": "query", "label": false}',
}


@pytest.fixture
def read(load, classifier, tmp_path):
    def read(task, content, name="data.csv", **options):
        (tmp_path / name).write_bytes(content.encode())
        model = dataclasses.replace(classifier(), tokenize=lambda x: [np.array(x)], task=task)
        return load("text", model, path=name, **options)

    return read


def whole(samples):
    return samples.batch(range(len(samples)))


@pytest.mark.parametrize("name", FORMS)
def test_tables_as_people_save_them(read, name):
    batch = whole(read(RANKING, FORMS[name], name))
    assert [(*pair, y) for pair, y in zip(batch.raw, batch.labels, strict=True)] == EXPECTED
    batch = whole(samples := read(EMBEDDING, FORMS[name], name))
    assert batch.raw == [text for row in EXPECTED for text in row[:2]]
    assert batch.labels.tolist() == [[4.5, 0], [4.5, 0], [0, 1], [0, 1]]
    assert samples.groups == [0, 0, 1, 1] and not samples.notes


@pytest.mark.parametrize(
    "header", ["query,passage,relevance", "Question,Text,Label", "query,document,score"]
)
def test_a_querys_rows_are_a_group_wherever_they_stand(read, header):
    samples = read(RANKING, f"{header}\na,x,1\nb,y,0\na,z,0\n")
    assert samples.groups == [0, 1, 0] and whole(samples).raw[2] == ("a", "z")


def test_a_first_row_with_a_line_break_or_an_opening_quotation_mark(read):
    assert whole(read(RANKING, '"a\nb",c,1\nd,e,0\n')).raw == [("a\nb", "c"), ("d", "e")]
    samples = read(RANKING, '"a\tb\t1\nc\td\t0\n5"\te\t1\n')
    assert len(samples) == 3 and "data.quoted" in samples.notes[0]


def test_names_are_ignored_until_they_are_given_numbers(read):
    content = "p,h,label\na,b,Same\nc,d,other\n"
    columns = {"text_column": "p", "pair_column": "h"}
    assert "data.classes" in read(EMBEDDING, content, **columns).notes[0]
    samples = read(RANKING, content, classes=["other", "same"], **columns)
    assert whole(samples).labels.tolist() == [1, 0]
    assert not read(EMBEDDING, "text,label\na,positive\n").labelled


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b,1\nc,d,high\n", "csv:2: 'relevance' is 'high', not a number"),
        ("a,b,1\nc,d,1e999\n", "csv:2: .* not a number"),
        ("a,b,1\nc,d,-1\n", "csv:2: .* below 0"),
        ("a,b,1\n\nc,,1\n", "csv:3: 'passage' is empty"),
        ("a,b,1\nc,d\n", "csv:2: 'relevance' is empty"),
        ("a,b,1\nc,d,e,1\n", "csv:2 has more fields"),
        ("x,y,z\na,b,1\n", r"data\.text_column and data\.pair_column"),
    ],
)
def test_faults_are_named_by_line(read, content, message):
    with pytest.raises(InputError, match=message):
        read(RANKING, content)
