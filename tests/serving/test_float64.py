"""Runtimes that compute float64 in float32 refuse the calls that this would ruin."""

import numpy as np
import pytest
import torch

import modelpress
from modelpress.api import InputError
from modelpress.testing import build, import_graph, model_of
from tests.plugins.targets.onnx.checks import in_this_process  # noqa: F401
from tests.zoo.case import Function

pytestmark = pytest.mark.usefixtures("in_this_process")


def loaded(target, folder):
    model = model_of(Function(lambda x: (1 - x).log()), [torch.zeros(1, 2, dtype=torch.float64)])
    run = modelpress.load(build(target, import_graph(model), folder).folder, 1)
    return lambda *numbers: run(np.array([numbers]))[0][0]


@pytest.mark.parametrize("target", ["openvino", "ncnn", "litert"])
def test_rounding_onto_a_pole_or_beyond_the_range_is_refused(target, tmp_path):
    run = loaded(target, tmp_path)
    assert np.allclose(run(0.1, -0.7), np.log([0.9, 1.7]))
    assert run(1.0, 0.5)[0] == -np.inf
    for number in (1 - 1e-12, -1e300):
        with pytest.raises(InputError, match="rounds the float64 input 'input' to float32"):
            run(number, 0.5)


def test_the_target_that_is_advised_computes_them(tmp_path):
    assert np.allclose(loaded("onnx", tmp_path)(1 - 1e-12, -1e300), np.log([1e-12, 1e300]))
