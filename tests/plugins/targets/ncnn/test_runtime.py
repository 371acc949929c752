import subprocess
import sys

import ncnn
import numpy as np
import pytest
import torch
from torch import nn

import modelpress
from modelpress import InputError
from modelpress.builds.build import ServedBuild
from modelpress.testing import build
from tests.plugins.targets.ncnn.test_precisions import quantized
from tests.plugins.targets.pnnx.builds import RESNET, case_of, findings, replace_in
from tests.zoo import CASES, max_error

PARAM, BIN = "model.ncnn.param", "model.ncnn.bin"
INPUTS = RESNET.trials()[0]


@pytest.fixture
def resnet(tmp_path):
    return build("ncnn", RESNET.graph(), tmp_path)


def test_the_files_run_in_plain_ncnn(resnet):
    net = ncnn.Net()
    assert net.load_param(str(resnet.folder / PARAM)) == 0
    assert net.load_model(str(resnet.folder / BIN)) == 0
    with net.create_extractor() as extractor:
        extractor.input("in0", ncnn.Mat(INPUTS[0][0]).clone())
        logits = np.array(extractor.extract("out0")[1])
    want = RESNET.module()(torch.from_numpy(INPUTS[0]))[0].detach()
    assert logits.shape == (10,) and max_error(logits, want) < 0.01  # ARM defaults to fp16.


def test_loading_imports_no_torch(resnet):
    code = (
        "import sys, numpy, modelpress\n"
        "print(modelpress.load(sys.argv[1])(numpy.ones((1, 3, 16, 16)))[0].shape)\n"
        "print('torch' in sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", code, resnet.folder], capture_output=True)
    assert result.stdout.decode().splitlines() == ["(1, 10)", "False"]


def test_the_same_graph_gives_the_same_bytes(resnet, tmp_path):
    again = build("ncnn", RESNET.graph(), tmp_path / "again").folder
    assert all(
        path.read_bytes() == (resnet.folder / path.name).read_bytes() for path in again.iterdir()
    )


@pytest.mark.parametrize("file", [PARAM, BIN])
def test_a_file_cut_anywhere_or_grown_is_refused(file, resnet):
    content = (resnet.folder / file).read_bytes()
    lengths = [*range(0, len(content), len(content) // 20), content[:-1].rindex(b"\n") + 1, -2]
    for damaged in [*(content[:length] for length in lengths), content + bytes(4)]:
        (resnet.folder / file).write_bytes(damaged)
        with pytest.raises(InputError, match=f"{file} is damaged"):
            modelpress.load(resnet.folder, verify=False)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (" 1 1 5 6 ", " 1 1 3 6 ", "another reader"),
        ("Convolution", "Convulsion", "no layer type 'Convulsion'"),
        ("0=8", "0=eight", "broken"),
        ("0=8", "0=8 -23310=9,1.0", "broken"),
        ("6=576", "6=57600", "ncnn rejects it"),
    ],
)
def test_a_param_that_ncnn_would_trust_is_refused(old, new, cause, resnet):
    replace_in(resnet.folder / PARAM, "same.3", old, new)
    with pytest.raises(InputError, match=cause):
        modelpress.load(resnet.folder, verify=False)


def scale_in_bin(built, array, factor):
    content, stored = (built.folder / BIN).read_bytes(), array.astype(np.float32).tobytes()
    assert content.count(stored) == 1
    (built.folder / BIN).write_bytes(content.replace(stored, (array * factor).tobytes()))


def weight_of(graph, layer):
    return next(node["weight"] for node in graph.nodes if node.layer == layer)


def test_a_wrong_weight_is_found_in_its_layer(resnet):
    scale_in_bin(resnet, weight_of(RESNET.graph(), "same.0").data, -1)
    assert "first layer that diverges is 'same.0'" in findings(resnet, RESNET).misses[0]


def test_a_wrong_padding_is_found_in_its_layer(resnet):
    replace_in(resnet.folder / PARAM, "down.0", " 4=1", " 4=0")
    assert "first layer that diverges is 'down.0'" in findings(resnet, RESNET).misses[0]


@pytest.mark.parametrize("layer", ["same.0", "down.0"])
def test_a_wrong_scale_is_found_in_its_layer(layer, tmp_path):
    graph = quantized(RESNET)
    built = build("ncnn", graph.copy(), tmp_path)
    scale_in_bin(built, 1 / weight_of(graph, layer).quantized.scale, 0.3)
    assert f"first layer that diverges is '{layer}'" in findings(built, RESNET).misses[0]


def test_the_profile_is_by_module_path(resnet):
    times = ServedBuild(resnet.folder, 1).profile(INPUTS)
    assert {"stem.0", "stem.3", "same.3", "head.2"} <= times.keys() and min(times.values()) > 0


def test_an_index_beyond_the_vocabulary_is_refused(tmp_path):
    case = case_of(lambda: nn.Embedding(3, 4), {"shape": [1, 2], "dtype": "int64"})
    run = modelpress.load(build("ncnn", case.graph(), tmp_path).folder)
    with pytest.raises(InputError, match="indices from 0 to 2"):
        run(np.array([[1, 3]]))


def test_integers_that_float32_cannot_hold_are_refused(tmp_path):
    run = modelpress.load(build("ncnn", CASES["integer_arithmetic"].graph(), tmp_path).folder)
    for size, place in [(2**24 + 1, "input 0"), (2**23, "an output")]:
        with pytest.raises(InputError, match=f"{place} of .* has integers of 16777216 or more"):
            run(np.full((1, 7), size), np.ones((1, 7), np.float32))
