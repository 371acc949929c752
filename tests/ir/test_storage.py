import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from modelpress import InputError
from modelpress.api import execute, load_graph, save_graph
from modelpress.files.hashes import folder_digests
from tests.zoo import CASES, assert_matches


@pytest.mark.parametrize("name", ["data_dependent_branch", "dynamic_text"])
def test_a_saved_graph_computes_the_same_and_saves_to_the_same_bytes(tmp_path, name):
    save_graph(CASES[name].graph(), tmp_path / "first")
    graph = load_graph(tmp_path / "first")
    assert_matches(lambda *inputs: execute(graph, inputs), CASES[name])
    save_graph(graph, tmp_path / "second")
    assert folder_digests(tmp_path / "first") == folder_digests(tmp_path / "second")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graph")
    save_graph(CASES["data_dependent_branch"].graph(), folder)
    return folder, {path.name: path.read_bytes() for path in folder.iterdir()}


def places(item):
    children = (
        item.items()
        if isinstance(item, dict)
        else enumerate(item)
        if isinstance(item, list)
        else ()
    )
    for key, child in children:
        yield item, key
        yield from places(child)


def opens_or_refuses(saved, name, content):
    folder, files = saved
    for other, whole in (files | {name: content}).items():
        (folder / other).write_bytes(whole)
    try:
        graph = load_graph(folder)
    except InputError as error:
        assert str(folder) in str(error)
    else:
        assert str(graph.copy())


JUNK = [None, -1, 10**400, 1e400, "", "x", [], [[]], {}, {"value": "x"}, {"float": []}, True]


@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.sampled_from(JUNK))
def test_a_damaged_structure_never_gives_a_traceback(saved, place, junk):
    document = json.loads(saved[1]["graph.json"])
    every = list(places(document))
    container, key = every[place % len(every)]
    container[key] = junk
    opens_or_refuses(saved, "graph.json", json.dumps(document).encode())


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    st.sampled_from(["graph.json", "weights.safetensors"]),
    st.integers(0, 600),
    st.binary(max_size=4),
)
def test_damaged_bytes_never_give_a_traceback(saved, name, at, junk):
    whole = saved[1][name]
    opens_or_refuses(saved, name, whole[:at] + (junk + whole[at + len(junk) :] if junk else b""))


def test_a_later_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "graph.json").write_text('{"format": 4}')
    with pytest.raises(InputError, match="Upgrade modelpress"):
        load_graph(tmp_path)
