import numpy as np
import pytest
import torch
from modelpress_c.squareplus import squareplus
from torch import nn

import modelpress
from modelpress.api import StageError, UnsupportedOp
from modelpress.testing import (
    assert_stage_conforms,
    assert_trait_conforms,
    build,
    import_graph,
    model_of,
    small_model,
)


class Squareplus(nn.Module):
    def forward(self, x):
        return squareplus(x, 4.0)


def test_the_target_conforms():
    assert_stage_conforms("c", model="convnet")


def test_the_trait_conforms():
    x = np.float32([[-3, 0, 1.5], [20, -0.5, 4]])
    assert_trait_conforms("modelpress_c::squareplus", {"input": x, "b": 4.0})


@pytest.mark.parametrize(("target", "importer"), [("c", "torch-export"), ("onnx", "torchscript")])
def test_a_model_with_the_op_builds(target, importer):
    model = model_of(nn.Sequential(nn.Linear(3, 5), Squareplus()).eval(), [[2, 3]])
    assert_stage_conforms(target, model=model, after=[importer])


def test_squareplus_has_the_values_worked_out_by_hand():
    assert squareplus(torch.tensor([-1.5, 0, 1.5]), 4.0).tolist() == [0.5, 1, 2]


def test_windows_of_every_geometry_match_torch(tmp_path):
    layers = nn.Sequential(
        nn.Conv2d(4, 6, (3, 2), stride=(1, 3), padding=(2, 4), dilation=(2, 3), groups=2),
        nn.MaxPool2d((2, 3), stride=2, padding=(0, 1), dilation=(2, 1), ceil_mode=True),
        nn.Conv2d(6, 3, (1, 9), stride=(2, 1), padding=(0, 4), bias=False),
    )
    model = model_of(layers.eval(), [[2, 4, 10, 11]])
    run = modelpress.load(build("c", import_graph(model), tmp_path, optimize=1).folder)
    inputs = model.random_inputs(1)
    np.testing.assert_allclose(run(*inputs)[0], model.run(inputs)[0], atol=1e-5, strict=True)


def test_an_op_without_a_kernel_is_refused_by_name_and_layer(tmp_path):
    model = model_of(nn.Sequential(nn.Linear(3, 5), nn.Tanh()).eval(), [[2, 3]])
    with pytest.raises(UnsupportedOp, match=r"c cannot express aten::tanh \(layer '1'\)"):
        build("c", import_graph(model), tmp_path)


def test_dynamic_sizes_are_refused(tmp_path):
    with pytest.raises(StageError, match="Give fixed sizes"):
        build("c", import_graph(small_model("mlp")), tmp_path)
