import struct
import zipfile

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import modelpress
from modelpress import InputError
from modelpress.builds.build import ServedBuild
from modelpress.testing import build
from modelpress_plugins.pnnx import PnnxModel
from tests.plugins.targets.pnnx.builds import RESNET, findings, replace_in
from tests.zoo import CASES, max_error

FUZZ = settings(max_examples=150, derandomize=True, deadline=None, database=None)
PARAM, BIN = "model.pnnx.param", "model.pnnx.bin"
X = np.ones((1, 2), np.float32)


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    names = ["residual_network", "token_inputs", "inplace_assignment", "lstm_bidirectional"]
    return {
        name: build("pnnx", CASES[name].graph(), tmp_path_factory.mktemp("pnnx")).folder
        for name in names
    }


def runs_or_is_refused(param, bin, name):
    try:
        outputs = PnnxModel(param, bin)(*CASES[name].trials()[0])
    except InputError as error:
        assert str(param.parent) in str(error)
    else:
        assert all(isinstance(output, np.ndarray) for output in outputs)


def test_the_released_import_path_opens_files_by_name(originals):
    from modelpress_plugins.pnnx.runtime import PnnxModel as Released

    folder, inputs = originals[RESNET.name], RESNET.trials()[0]
    (actual,) = Released(str(folder / PARAM), str(folder / BIN))(*inputs)
    assert max_error(actual, RESNET.module()(torch.from_numpy(inputs[0])).detach().numpy()) < 1e-5


WORDS = st.sampled_from(
    [*"()[],=@#$?% \n\0é-.", "", "0", "7", "-1", "1e999", "9" * 5000, "None", "True", "nn.Linear"]
)


@FUZZ
@given(st.data())
def test_a_changed_param_runs_or_is_refused(originals, data):
    name = data.draw(st.sampled_from(sorted(originals)))
    text = (originals[name] / PARAM).read_text()
    for _ in range(data.draw(st.integers(1, 3))):
        start = data.draw(st.integers(0, len(text)))
        word = data.draw(WORDS | st.sampled_from(text.split()))
        text = text[:start] + word + text[start + data.draw(st.integers(0, 4)) :]
    (originals[name] / "changed.param").write_text(text)
    runs_or_is_refused(originals[name] / "changed.param", originals[name] / BIN, name)


@FUZZ
@given(st.data())
def test_a_changed_archive_runs_or_is_refused(originals, data):
    folder = originals["lstm_bidirectional"]
    content = bytearray((folder / BIN).read_bytes())
    # The headers are at the two ends.
    for place in data.draw(st.lists(st.integers(-800, 60), min_size=1, max_size=4)):
        content[place] = data.draw(st.sampled_from([0, 1, 8, 99, 255]))
    (folder / "changed.bin").write_bytes(content)
    runs_or_is_refused(folder / PARAM, folder / "changed.bin", "lstm_bidirectional")


@pytest.mark.parametrize("file", [PARAM, BIN])
def test_a_file_cut_anywhere_is_refused(file, tmp_path):
    folder = build("pnnx", RESNET.graph(), tmp_path).folder
    content = (folder / file).read_bytes()
    line_ends = [place + 1 for place, byte in enumerate(content[:-1]) if byte == 10]
    for length in [*range(0, len(content), len(content) // 20), *line_ends[-3:], len(content) - 1]:
        (folder / file).write_bytes(content[:length])
        with pytest.raises(InputError, match=f"{file} is not a whole pnnx file"):
            modelpress.load(folder, verify=False)


def one_operator(folder, line, entries=(), compression=zipfile.ZIP_STORED):
    text = f"7767517\n3 2\npnnx.Input in 0 1 0 #0=(1,2)f32\n{line}\npnnx.Output out 1 0 1\n"
    (folder / PARAM).write_text(text)
    with zipfile.ZipFile(folder / BIN, "w", compression) as archive:
        for name, data in entries:
            archive.writestr(name, data)
    return PnnxModel(folder / PARAM, folder / BIN)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("torch.save op 1 1 0 1 f={marker}", "cannot run its type"),
        ("aten::save op 1 1 0 1 filename={marker}", "cannot run its type"),
        ("aten::from_file op 0 1 1 filename={marker} shared=True size=4", "cannot run its type"),
        ("pnnx.Expression op 1 1 0 1 expr=open('{marker}','w')", "not a number"),
        ("pnnx.Expression op 1 1 0 1 expr=save(@0,@0)", "no function 'save'"),
        ("pnnx.Expression op 1 1 0 1 expr=" + "neg(" * 5000 + "@0" + ")" * 5000, "too deeply"),
        ("pnnx.Expression op 1 1 0 1 expr=add(@0,@1)", "none of its inputs"),
        ("nn.GRU op 1 1 0 1 input_size=2 hidden_size=2 num_layers=2000000000", "more layers"),
        ("nn.Linear op 1 1 0 1 in_features=999999 out_features=999999", "Missing key"),
        ("pnnx.Attribute op 0 1 1 @data=(999999,999999)f32", "lacks the tensor 'op.data'"),
        ("F.relu op 1 1 1 1", "line 4: no earlier operator produces the operand '1'"),
    ],
    ids=range(11),
)
def test_text_is_never_run_and_sizes_are_not_trusted(line, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        one_operator(tmp_path, line.format(marker=tmp_path / "marker"))(X)
    assert not (tmp_path / "marker").exists()


def test_a_compressed_tensor_is_refused(tmp_path):
    line = "pnnx.Attribute op 0 1 1 @data=(1000)f32"
    with pytest.raises(InputError, match="uncompressed"):
        one_operator(tmp_path, line, [("op.data", bytes(4000))], zipfile.ZIP_DEFLATED)


def test_bfloat16_tensors_are_widened(tmp_path):
    entry = ("op.data", struct.pack("<2H", 0x3FC0, 0xC000))
    model = one_operator(tmp_path, "pnnx.Attribute op 0 1 1 @data=(2)bf16", [entry])
    assert model(X)[0].tolist() == [1.5, -2.0]


def test_the_archive_suits_a_reader_that_walks_its_local_headers(originals):
    content, place, names = (originals["residual_network"] / BIN).read_bytes(), 0, []
    while content[place : place + 4] == b"PK\3\4":
        flags, method, size, name, extra = struct.unpack_from("<6xHH12xIHH", content, place)
        assert (flags, method, extra) == (0, 0, 0)
        names.append(content[place + 30 : place + 30 + name].decode())
        place += 30 + name + size
    assert len(names) == 12 and "same.3.weight" in names


def test_a_wrong_parameter_in_the_file_is_found_in_its_layer(tmp_path):
    built = build("pnnx", RESNET.graph(), tmp_path)
    assert not findings(built, RESNET).misses
    replace_in(built.folder / PARAM, "same.3", "padding_mode=zeros", "padding_mode=reflect")
    assert "first layer that diverges is 'same.3'" in findings(built, RESNET).misses[0]


def test_the_profile_is_by_module_path(originals):
    times = ServedBuild(originals["residual_network"], None).profile(RESNET.trials()[0])
    assert {"stem.0", "stem.3", "head.2"} <= times.keys() and min(times.values()) > 0
