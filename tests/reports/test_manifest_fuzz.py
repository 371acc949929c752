"""Whatever a manifest holds, reading it gives an `InputError` or something we can report on."""

import json
from xml.etree import ElementTree

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from rich.console import Console

from modelpress.errors import InputError
from modelpress.reports.comparison import comparison
from modelpress.reports.junit import render_junit
from modelpress.reports.page import render_page
from modelpress.reports.summary import render_summary
from modelpress.results.manifest import Baseline, Manifest
from modelpress_plugins.mlflow.run_fields import milliseconds, run_entries
from tests.runs import make_manifest

GOOD = make_manifest(baseline=Baseline(run_id="0", cpu="", builds={"int8": {"top1": 80.0}}))
GOOD.metrics = {name: GOOD.catalog()[name] for name in ("top1", "latency_ms")}
TEXT = GOOD.model_dump_json()

SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8)
JSON = st.recursive(
    SCALARS,
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3)
    ),
    max_leaves=6,
)
quick = settings(
    max_examples=100,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)


def slots(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from slots(node[key])


def read_and_use(folder, data):
    (folder / "manifest.json").write_bytes(data)
    try:
        manifest = Manifest.read(folder)
        milliseconds(manifest)
    except InputError as error:
        assert "manifest.json" in str(error)
        return None
    render_page(manifest).encode()
    render_summary(manifest).encode()
    ElementTree.fromstring(render_junit(manifest))
    run_entries(manifest, 0)
    Console().render_lines(comparison(GOOD, manifest))
    return manifest


@quick
@given(start=st.integers(0, len(TEXT)), length=st.integers(0, 20), junk=st.binary(max_size=4))
def test_damaged_bytes(tmp_path, start, length, junk):
    read_and_use(tmp_path, TEXT[:start].encode() + junk + TEXT[start + length :].encode())


@quick
@given(st.data())
def test_any_value_in_any_place(tmp_path, data):
    document = json.loads(TEXT)
    places = list(slots(document))
    node, key = places[data.draw(st.integers(0, len(places) - 1))]
    node[key] = data.draw(JSON)
    read_and_use(tmp_path, json.dumps(document).encode())


@pytest.mark.parametrize("value", [0.0, -3.0, 5e-324, 1.7e308, float("inf"), float("nan")])
@pytest.mark.parametrize("everywhere", [False, True])
def test_extreme_numbers(tmp_path, value, everywhere):
    document = json.loads(TEXT)
    for node, key in slots(document if everywhere else document["builds"]["int8"]):
        if isinstance(node[key], float):
            node[key] = value
    read_and_use(tmp_path, json.dumps(document).encode())


@pytest.mark.parametrize(
    "text",
    [
        "",
        TEXT[:-1],
        "[" * 100_000,
        TEXT.replace('"recipe":{', '"recipe":{"a":' + "[" * 5000 + "]" * 5000 + ","),
        TEXT.replace('"format":1', '"format":2'),
        TEXT.replace('"cores":2', '"cores":' + "9" * 100_000),
    ],
    ids=["empty", "cut", "brackets", "deep", "newer", "digits"],
)
def test_these_are_refused(tmp_path, text):
    assert read_and_use(tmp_path, text.encode()) is None


def test_a_byte_order_mark_changes_nothing(tmp_path):
    assert read_and_use(tmp_path, TEXT.encode("utf-8-sig")) == GOOD
