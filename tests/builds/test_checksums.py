import hashlib
import json
from importlib.metadata import version

import numpy as np
import pytest
from torch import nn

import modelpress
from modelpress.testing import import_graph, model_of


@pytest.fixture(scope="module")
def graph():
    return import_graph(model_of(nn.Linear(64, 64).eval(), [[1, 64]]))


def test_weights_damaged_in_place_are_refused(target, graph, write):
    folder = write(target, graph)
    weights = max(folder.iterdir(), key=lambda path: path.stat().st_size)
    content = bytearray(weights.read_bytes())
    content[len(content) // 2] ^= 1
    weights.write_bytes(content)
    with pytest.raises(modelpress.InputError, match=f"{weights} is damaged.*verify=False"):
        modelpress.load(folder)


def test_the_check_can_be_skipped_and_other_files_are_ignored(graph, write):
    folder = write("pnnx", graph)
    (folder / "runtime.cache").write_text("written later")
    modelpress.load(folder)
    (folder / "model_pnnx.py").unlink()
    with pytest.raises(modelpress.InputError, match=r"cannot read .*model_pnnx\.py"):
        modelpress.load(folder)
    assert modelpress.load(folder, verify=False)(np.ones((1, 64)))[0].shape == (1, 64)


def test_build_json_records_the_files_and_the_release(graph, write):
    folder = write("onnx", graph)
    info = json.loads((folder / "build.json").read_text())
    checksum = hashlib.sha256((folder / "model.onnx").read_bytes()).hexdigest()
    assert info["checksums"] == {"model.onnx": checksum}
    assert (info["format"], info["release"]) == (1, version("modelpress"))
