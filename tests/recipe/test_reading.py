import codecs

import pytest

from modelpress import InputError
from modelpress.recipe.overrides import apply_overrides
from modelpress.recipe.reading import read_recipe

CLEAN = """name: café
stages:
  - {uses: validate, tolerance: 0.001}
  - {uses: validate, tolerance: 0.001, id: v.2}
"""
DATA = {
    "name": "café",
    "stages": [
        {"uses": "validate", "tolerance": 0.001},
        {"uses": "validate", "tolerance": 0.001, "id": "v.2"},
    ],
}
ANCHORED = """name: café
stages:
  - &check {uses: validate, tolerance: 1e-3}
  - {<<: *check, id: v.2}
"""


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "récipe.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_recipe(path)

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        "---\n# A comment\n" + CLEAN.replace("0.001", "1e-3").rstrip(),
        ANCHORED,
        ANCHORED.replace("check", "vérif.1"),
        "%YAML 1.2\n---\n" + CLEAN,
    ],
)
def test_recipes_as_people_save_them_read_alike(read, content):
    assert read(content).data == DATA


def test_dates_words_and_keys_stay_text(read):
    assert read("{name: 2024-01-02, a: no, 007: 7}").data == {
        "name": "2024-01-02",
        "a": "no",
        "007": 7,
    }


BOMB = "a0: &a0 [1, 1, 1, 1, 1, 1, 1, 1]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 8)}]\n" for n in range(12)
)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("name: a\nmodel:\n\tuses: timm\n", r"yaml:3: .*tab"),
        ("name: a\nmodel: {}\nname: b\n", r"yaml:3: the key 'name' is a duplicate of line 1"),
        ("name: a\nstages: [a, b\ngates: 1\n", r"yaml:3: this is not valid YAML.*line 2"),
        ("name: *nowhere\n", r"yaml:1: .*undefined alias"),
        ("name: !!python/object/apply:os.getcwd []\n", r"yaml:1: .*cannot hold the tag"),
        ("name: !!int seven\n", r"yaml:1: cannot read the value 'seven'"),
        ("a: 1\n---\nb: 2\n", r"yaml:2: "),
        ("", "a recipe is a mapping"),
        ("- a\n", "a recipe is a mapping"),
        ("name: caf\xe9\n".encode("latin-1"), "UTF-8"),
        ("a: &a [*a]\n", "alias holds itself"),
        ("a: &a {<<: *a}\n", "alias holds itself"),
        ("a: " + "[" * 5000, "nested more than 32"),
        (BOMB, "over 100,000 values"),
        ("#" * 2_000_000, "larger than a recipe may be"),
    ],
    ids=lambda value: str(value)[:25],
)
def test_a_bad_file_is_refused_with_its_line_and_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("2", 2),
        ("1e-3", 0.001),
        ("false", False),
        ("null", None),
        ("[1, batch]", [1, "batch"]),
        ("'2'", "2"),
        ("my photos #2", "my photos #2"),
        ("2 #b", "2 #b"),
        ("a: b=c", "a: b=c"),
        ("*.attn", "*.attn"),
    ],
)
def test_set_reads_numbers_and_lists_and_leaves_other_text_alone(read, text, value):
    document = read(CLEAN)
    apply_overrides(document, [f"data.key={text}"])
    assert document.data["data"] == {"key": value}


def test_set_reaches_one_stage_by_id_even_through_an_alias(read):
    document = read("stages: [{uses: a, o: &o {n: 1}}, {uses: a, id: a.2, o: *o}, b]")
    apply_overrides(document, {"stages.a.2.o.n": 5, "stages.b.n": 6})
    assert document.data["stages"] == [
        {"uses": "a", "o": {"n": 1}},
        {"uses": "a", "id": "a.2", "o": {"n": 5}},
        {"uses": "b", "n": 6},
    ]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("name", "expected KEY=VALUE"),
        ("stages.valdate.x=1", "no stage 'valdate'. Did you mean 'validate'"),
        ("name.x=1", "single value"),
        ("a..b=1", "dotted key"),
        ("a=[1", "not valid YAML"),
    ],
)
def test_a_bad_set_is_explained(read, setting, message):
    with pytest.raises(InputError, match=message):
        apply_overrides(read(CLEAN), [setting])
