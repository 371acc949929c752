import csv
import dataclasses
import io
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
    "comma_in_header.csv": f"text;label;price, net\n{FIRST};1;2,50\n{SECOND};0;3,00\n",
    "semicolon_in_header.csv": f"text,note (a;b),label\n{FIRST},a;b,1\n{SECOND},b;a,0\n",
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


SWALLOWING = ['"Never again', "dull", "fine, really", 'a screen of 5"', "good"]


def unquoted(texts, delimiter="\t", form="{text}|{label}", labels=(0, 1)):
    lines = [form.format(text=t, label=labels[i % 2], id=i) for i, t in enumerate(texts)]
    header = form.format(text="text", label="label", id="id")
    return "\n".join([header, *lines, ""]).replace("|", delimiter)


@pytest.mark.parametrize("labels", [(0, 1), ("negative", "positive")])
@pytest.mark.parametrize("form", ["{text}|{label}", "{label}|{text}", "{id}|{text}|{label}"])
def test_an_opening_quotation_mark_swallows_no_tab_separated_rows(read, form, labels):
    samples = read(unquoted(SWALLOWING, form=form, labels=labels))
    assert rows(samples) == [(text, i % 2) for i, text in enumerate(SWALLOWING)]
    assert "csv:2" in samples.notes[0] and "data.quoted" in samples.notes[0]


@pytest.mark.parametrize("other", ['"Great" is too strong a word', 'not "great"'])
@pytest.mark.parametrize("form", ["{text}|{label}", "{text}"])
def test_a_file_that_shows_it_has_no_quoting_keeps_every_mark(read, form, other):
    texts = [*SWALLOWING, '"Wholly quoted"', other]
    samples = read(unquoted(texts, form=form), labelled=False)
    assert rows(samples) == texts and not samples.notes


def test_quotation_marks_in_two_cells_do_not_join_them(read):
    samples = read('text\tother\tlabel\n"a\tb"\t1\nc\td\t0\n', pair_column="other")
    assert samples.batch([0]).inputs[0].tolist() == [['"a', 'b"']]


@pytest.mark.parametrize("delimiter", ",;|")
def test_an_unbalanced_quote_in_csv_is_refused_by_line(read, delimiter):
    texts = ["good", '"Never again', "dull", 'a screen of 5"']
    with pytest.raises(InputError, match=r"csv:3: .* swallow .* line 5.*data\.quoted"):
        read(unquoted(texts, delimiter))
    assert rows(read(unquoted(texts, delimiter), quoted=False, labelled=False)) == texts
    assert len(read(unquoted(texts, delimiter), quoted=True)) == 2


@pytest.mark.parametrize(
    "content",
    [
        'text\n"a\nb\nc"\nd\n',
        'text\tlabel\n"a\tnegative\nb"\tpositive\nc\tpositive\n',
        'text,label\n"a,1\nb",0\n"c, d",1\n',
    ],
)
def test_a_cell_that_may_be_several_rows_is_warned_of(read, content):
    samples = read(content, labelled=False)
    assert len(samples) == 2 and "csv:2: " in samples.notes[0]
    assert not read(content, labelled=False, quoted=True).notes


def test_one_fault_in_a_quoted_tab_separated_file_is_not_passed_over(read):
    assert "csv:2 has a quoted cell" in read('text\tlabel\n"a ""b"""\t1\n"c\t0\n').notes[0]


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC])
@pytest.mark.parametrize("delimiter", "\t,;")
@pytest.mark.parametrize("step", [1, -1])
def test_properly_quoted_files_are_read_without_a_word(read, quoting, delimiter, step):
    texts = ['"Great" it is not', "a\tb\nc", "a\nb\tc", "Well, yes\nand no, too", '5"', "a\n\nb"]
    for chosen in [texts, *([text] for text in texts)]:
        expected = [(text, 1) for text in chosen]
        file = io.StringIO()
        writer = csv.writer(file, delimiter=delimiter, quoting=quoting)
        writer.writerows(row[::step] for row in [("text", "label"), *expected])
        samples = read(file.getvalue())
        assert rows(samples) == expected and not samples.notes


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
