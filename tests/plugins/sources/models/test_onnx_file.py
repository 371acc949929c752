"""Opening an ONNX file: its inputs, its external data, and what can be wrong with it."""

import hashlib

import onnx
import pytest

from modelpress.api import InputError
from tests.plugins.importers.onnx.files import opened, parsed, source_of

PRODUCT = "(float[batch, 4] x) => (float[batch, 3] y) { y = MatMul(x, w) }"


def with_external_data(folder, location="weights.bin"):
    """The data is in `weights.bin` beside the model, which says that it is at `location`."""
    folder.mkdir()
    path, proto = folder / "model.onnx", parsed(PRODUCT, w=(4, 3))
    onnx.save(proto, path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    (entry,) = [item for item in proto.graph.initializer[0].external_data if item.key == "location"]
    entry.value = location
    path.write_bytes(proto.SerializeToString())
    return path


def test_it_is_known_by_its_content_and_knows_its_inputs(tmp_path):
    inputs = 'int64[?, "text length"] ids, float[?, 2] extra, float[5, 2] table'
    body = "{ rows = Gather(table, ids)  y = ReduceSum(rows)  z = Neg(extra) }"
    proto = parsed(f"({inputs}) => (float[1, 1, 1] y, float[?, 2] z) {body}", table=(5, 2))
    (path := tmp_path / "blob").write_bytes(proto.SerializeToString())
    model = opened(path)
    assert [(spec.name, spec.shape, spec.dtype) for spec in model.inputs] == [
        ("ids", ("batch", "text_length"), "int64"),
        ("extra", ("extra_dim0", 2), "float32"),
    ]
    assert model.integer_limits == {"ids": 5}
    assert model.weights_digest() == hashlib.sha256(path.read_bytes()).hexdigest()


def test_a_recipe_may_fix_dynamic_sizes_and_nothing_else(tmp_path):
    proto = parsed(PRODUCT, w=(4, 3))
    model = source_of(tmp_path, proto, inputs=[{"name": "rows", "shape": [7, 4]}])
    assert model.run(model.random_inputs())[0].shape == (7, 3)
    for inputs in ([[7, "width"]], [[7, 4], [1]], [{"shape": [7, 4], "dtype": "int64"}]):
        with pytest.raises(InputError, match=r"does not fit .* takes x float32\['batch', 4\]"):
            source_of(tmp_path, proto, inputs=inputs)


@pytest.mark.parametrize("way", ["upward", "absolute", "link"])
def test_external_data_outside_the_folder_is_not_read(way, tmp_path):
    outside = tmp_path / "weights.bin"
    location = {"upward": "../weights.bin", "absolute": str(outside), "link": "weights.bin"}[way]
    path = with_external_data(tmp_path / "model", location)
    path.with_name("weights.bin").rename(outside)
    path.with_name("weights.bin").symlink_to(outside)
    with pytest.raises(InputError, match=r"keeps 'w' in .* stays in its own folder"):
        opened(path)


def test_external_data_that_is_short_or_missing(tmp_path):
    data = (path := with_external_data(tmp_path / "model")).with_name("weights.bin")
    data.write_bytes(data.read_bytes()[:-1])
    with pytest.raises(InputError, match=r"weights\.bin is truncated .* before 'w'"):
        opened(path)
    data.unlink()
    with pytest.raises(InputError, match=r"keeps 'w' in 'weights\.bin', and .* has no such file"):
        opened(path)


def test_a_file_that_is_cut_anywhere_is_called_damaged(tmp_path):
    content, path = parsed(PRODUCT, w=(4, 3)).SerializeToString(), tmp_path / "model.onnx"
    for cut in [b"<html>Not found", *(content[:length] for length in range(1, len(content) - 20))]:
        path.write_bytes(cut)
        with pytest.raises(InputError, match=r"model\.onnx is truncated or damaged"):
            opened(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "(float[2] x) => (float[2] y) { [mine] y = local.Mine(x) }",
            r"local::Mine \(node 'mine'\)",
        ),
        ("(float[2] x) => (float[2] y) { y = Add(x, z) }", r"cannot open .*model\.onnx.*'z'"),
        ("(string[2] x) => (string[2] y) { y = Identity(x) }", "input 'x' .* STRING"),
        ("(float[2] x) => (seq(float) y) { y = SplitToSequence(x) }", "output 'y' .* is a seq"),
        ("(float[] x) => (float[] y) { y = Relu(x) }", "Give it one in model.inputs"),
    ],
)
def test_a_file_that_no_build_can_come_from(text, message, tmp_path):
    with pytest.raises(InputError, match=message):
        source_of(tmp_path, parsed(text))
