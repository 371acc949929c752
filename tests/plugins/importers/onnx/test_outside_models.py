"""ONNX's own node tests, and published models."""

from collections import Counter

import numpy as np
import pytest
from huggingface_hub import hf_hub_download

import modelpress
from benchmarks import onnx_import, onnx_nodes
from modelpress.api import StageError, write_build
from modelpress.testing import import_graph
from tests.plugins.importers.onnx.files import assert_same, opened

TARGETS = onnx_nodes.routes()[1:]


@pytest.mark.slow
@pytest.mark.parametrize("route", onnx_nodes.routes())
def test_no_node_test_of_onnx_is_wrong(route):
    results = list(onnx_nodes.run_all(onnx_nodes.node_tests(), [route]))
    assert [result for result in results if result[2] in onnx_nodes.FAULTS] == []
    share = Counter(outcome for _, _, outcome, _ in results)["right"] / len(results)
    assert share >= (0.8 if route == onnx_nodes.EXECUTOR else 0.4)


@pytest.mark.pretrained
@pytest.mark.parametrize("name", ["minilm", "resnet18.a1_in1k"])
def test_a_published_model_is_right_on_every_target(name, tmp_path):
    models, inputs = onnx_import.sources(name, tmp_path)
    nodes = len(import_graph(models.pop(onnx_import.PYTORCH)).nodes)
    for route, model in models.items():
        graph = import_graph(model, "onnx-import")
        assert len(graph.nodes) <= nodes
        for target in TARGETS:
            build = modelpress.load(write_build(target, graph, tmp_path / target / route).folder)
            assert_same(build(*inputs), model.run(inputs), 1e-4)


@pytest.mark.pretrained
def test_a_piper_voice_is_refused_for_its_noise(tmp_path):
    file = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    phonemes = np.array([[1, 0, 20, 0, 59, 0, 24, 0, 2]])
    np.savez(tmp_path / "example.npz", phonemes, [9], np.float32([0.667, 1, 0.8]))
    model = opened(hf_hub_download("rhasspy/piper-voices", file), example=tmp_path / "example.npz")
    with pytest.raises(StageError, match=r"RandomNormalLike \(node '/dp/RandomNormalLike'\)"):
        import_graph(model, "onnx-import")
