import numpy as np
import pytest

from modelpress.api import InputError

X = np.arange(8.0).reshape(4, 2)
IDS = np.arange(12).reshape(4, 3)
TWO = [{"name": "x", "shape": [1, 2]}, {"name": "y", "shape": [1, "length"], "dtype": "int32"}]


@pytest.fixture
def read(load, classifier, tmp_path):
    def read(inputs=([1, 2],), **arrays):
        np.savez_compressed(tmp_path / "data.npz", **arrays)
        return load("arrays", classifier(inputs=inputs), path="data.npz")

    return read


def test_inputs_go_by_name_and_the_file_is_read_once(read, tmp_path):
    samples = read(TWO, y=IDS, labels=np.array([[2.0], [0], [1], [1]]), x=X)
    (tmp_path / "data.npz").unlink()
    (x, y), labels, _ = samples.batch([3, 0])
    assert (x.dtype, y.dtype, labels.dtype) == (np.float32, np.int32, np.int64)
    assert (x.tolist(), y[:, 0].tolist(), labels.tolist()) == ([[6, 7], [0, 1]], [9, 0], [1, 2])


@pytest.mark.parametrize("names", [("first", "second"), ("arr_0", "arr_1"), ("input_0", "input_1")])
def test_unnamed_inputs_go_by_argument_or_position(read, names):
    samples = read([[1, 2], [1, 2]], **{names[1]: -X, names[0]: X})
    assert [array.tolist() for array in samples.batch([1]).inputs] == [[[2, 3]], [[-2, -3]]]


def test_a_single_array_may_have_any_name_and_a_batch_axis(read):
    samples = read(features=X[:, None], y=np.array([0, 1, 2, 0]))
    assert samples.labelled and samples.batch([1]).inputs[0].tolist() == [[2, 3]]
    assert not read(features=X).labelled


def test_an_unused_array_is_pointed_out(read):
    assert "lables is neither" in read(input=X, lables=np.zeros(4)).notes[0]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": X}, "arrays x, but the model's inputs are x, y"),
        ({"x": X.T.repeat(2, 0), "y": IDS}, r"shape \[4\], but the input 'x' takes \[2\]"),
        ({"x": X[:3], "y": IDS}, "'x' has 3, 'y' has 4"),
        ({"x": X[:0], "y": IDS[:0]}, "at least one"),
        ({"x": X, "y": IDS + 0.5}, "values would change"),
        ({"x": X, "y": IDS + 2**40}, "values would change"),
        ({"x": X.astype(np.uint8), "y": IDS}, "not scaled"),
        ({"x": X * np.nan, "y": IDS}, "NaN"),
        ({"x": X.astype(object), "y": IDS}, "pickles"),
        ({"x": X, "y": IDS, "labels": np.arange(4)}, "label 3, but the model's classes are 0 to 2"),
    ],
)
def test_arrays_that_do_not_fit(read, arrays, message):
    with pytest.raises(InputError, match=message):
        read(TWO, **arrays)


def test_a_truncated_file(read, load, classifier, tmp_path):
    read(input=X)
    (path := tmp_path / "data.npz").write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match="truncated"):
        load("arrays", classifier(), path="data.npz")
