import os
import signal

import numpy as np
import pytest
from torch import nn

import modelpress
from modelpress.api import StageError, run_isolated
from modelpress.testing import build, import_graph, model_of


@pytest.fixture
def folder(tmp_path):
    return build("onnx", import_graph(model_of(nn.Linear(3, 2), [["batch", 3]])), tmp_path).folder


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([np.zeros((1, 4), "f4")], r"has the shape \['batch', 3\], not \[1, 4\]"),
        ([np.zeros((1, 3), "u1")], "is float32, not uint8"),
        ([], "takes 1 inputs"),
    ],
)
def test_inputs_that_the_build_was_not_made_for_are_refused(folder, inputs, message):
    with pytest.raises(modelpress.InputError, match=message):
        modelpress.load(folder)(*inputs)


def test_float64_and_strided_inputs_are_converted(folder):
    run, inputs = modelpress.load(folder), np.arange(30.0).reshape(3, 10).T
    np.testing.assert_array_equal(run(inputs)[0], run(np.ascontiguousarray(inputs, "f4"))[0])


@pytest.mark.parametrize("name", ["build.json", "model.onnx"])
def test_a_truncated_file_is_an_input_error(folder, name):
    os.truncate(folder / name, 40)
    with pytest.raises(modelpress.InputError, match=str(folder)):
        modelpress.load(folder, verify=False)


def test_a_crash_in_a_worker_is_an_error_here():
    assert run_isolated("adding", "operator:add", 1, 2) == 3
    with pytest.raises(StageError, match=r"it crashed \(signal 11"):
        run_isolated("it", "signal:raise_signal", signal.SIGSEGV)
