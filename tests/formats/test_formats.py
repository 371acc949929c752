"""The oldest example of each format still opens. tests/compatibility has what releases wrote."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import modelpress
from modelpress.api import GridSpec, execute, load_graph, save_graph, simulated
from tests.compatibility.interface import deploy

EXAMPLES = sorted(path.parent for path in Path(__file__).parent.glob("*/recipe.yaml"))
BUILDS = sorted(path.parent for example in EXAMPLES for path in example.glob("*/build.json"))


def error_of(run, example):
    """Against what PyTorch gave when the example was made."""
    sample = json.loads((example / "sample.json").read_text())
    (actual,) = run(np.array(sample["input"], np.float32))
    return np.abs(actual - sample["output"]).max() / np.abs(sample["output"]).max()


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_the_recipe_manifest_and_graph_open(example):
    manifest = json.loads((example / "manifest.json").read_text())
    steps = re.findall(r"^  (\S+) +\S+ +from ", deploy("check", example / "recipe.yaml"), re.M)
    assert steps == [stage["id"] for stage in manifest["stages"]]
    comparison = deploy("compare", example, example)
    for id, build in manifest["builds"].items():
        assert re.search(rf"^{id} +verdict +passed +passed", comparison, re.M)
        assert all((example / file).exists() for file in build["files"])
    graph = load_graph(example / "graph")
    assert graph.scheme == "affine"
    assert error_of(lambda x: execute(graph, [x]), example) < 1e-5


@pytest.mark.parametrize("folder", BUILDS, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_the_build_computes_what_it_did(folder):
    assert error_of(modelpress.load(folder), folder.parent) < (
        0.03 if "int8" in folder.name else 1e-5
    )


def test_a_mkldnn_build_with_stored_weights_and_gains_computes_what_it_did():
    """It has gains as a post-op, and float layers stored in 8 bits and, packed, in 6.

    The sample's output is the quantized graph's, simulated in PyTorch.
    """
    example = Path(__file__).parent / "mkldnn-v2"
    assert error_of(modelpress.load(example / "build"), example) < 1e-4


def test_a_graph_with_zero_points_opens_without_its_schemes_plugin(tmp_path):
    example = Path(__file__).parent / "graph-v2"
    graph = load_graph(example)
    assert graph.scheme == "sixbit" and graph.scheme.weights == GridSpec(bits=6, symmetric=False)
    assert error_of(lambda x: execute(simulated(graph), [x]), example) < 1e-6
    # Only zero points take a graph out of an older release's reach.
    for format, folder in ((2, example), (1, EXAMPLES[0] / "graph")):
        save_graph(load_graph(folder), tmp_path)
        assert json.loads((tmp_path / "graph.json").read_text())["format"] == format


def test_a_graph_in_parts_opens():
    graph = load_graph(Path(__file__).parent / "graph-v3")
    # Its one layer has 256 x 256 integers of 2 with a scale of 0.25, and no float weights on disk.
    np.testing.assert_array_equal(execute(graph, [np.ones((1, 256), np.float32)])[0], [[128] * 256])
