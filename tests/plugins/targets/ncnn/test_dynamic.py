import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import modelpress
from modelpress.api import UnsupportedOp
from modelpress.testing import build
from tests.plugins.targets.pnnx.builds import case_of
from tests.zoo import CASES, assert_matches

BATCH = (["batch", 4, 5, 6], {"batch": 2})
PLANE = ([1, 4, "h", "w"], {"h": 12, "w": 9})


class AfterConvolution(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.conv, self.function = nn.Conv2d(4, 8, 3, 2, 1), function

    def forward(self, x):
        return self.function(self.conv(x))


def case(function, inputs):
    return case_of(lambda: AfterConvolution(function), inputs[0], dims=inputs[1])


def test_independent_samples_get_a_network_without_a_batch_axis(tmp_path):
    folder = build("ncnn", CASES["dynamic_batch"].graph(), tmp_path).folder
    assert "0 1 in0 0=10 1=8 2=3\n" in (folder / "model.ncnn.param").read_text()


@pytest.mark.parametrize(
    ("function", "inputs"),
    [
        pytest.param(lambda x: x - x.mean(0, keepdim=True), BATCH, id="mean of the batch"),
        pytest.param(lambda x: x / x.shape[0], BATCH, id="size of the batch"),
        pytest.param(lambda x: (x > 9).float().flip(0) + x, BATCH, id="mixing that data hides"),
        pytest.param(lambda x: x.flatten(1) @ x.flatten(1).T, BATCH, id="similarities"),
        pytest.param(lambda x: x.transpose(0, 1).flatten(1), BATCH, id="batch moved"),
        pytest.param(lambda x: x.transpose(0, 2).flatten(1), BATCH, id="batch interleaved"),
        pytest.param(lambda x: x.flatten(2).mT.softmax(1), PLANE, id="tokens"),
        pytest.param(lambda x: x.permute(0, 2, 3, 1) @ torch.ones(8, 3), PLANE, id="channels last"),
        pytest.param(lambda x: F.interpolate(x, scale_factor=2), PLANE, id="doubled"),
        pytest.param(lambda x: F.interpolate(x, scale_factor=3), PLANE, id="tripled"),
        pytest.param(lambda x: F.avg_pool2d(x, 3, 2, 1, True), PLANE, id="ceil mode"),
        pytest.param(lambda x: x[:, :, [-1, 0, 2]], PLANE, id="indices"),
        pytest.param(lambda x: x[..., 1::2, -3:], PLANE, id="slices"),
        pytest.param(lambda x: x + torch.arange(x.shape[3]), PLANE, id="positions"),
    ],
)
def test_dynamic_sizes_are_right(function, inputs, tmp_path):
    dynamic = case(function, inputs)
    assert_matches(modelpress.load(build("ncnn", dynamic.graph(), tmp_path).folder, 1), dynamic)


def test_a_rule_that_needs_a_dynamic_size_says_to_fix_it(tmp_path):
    resized = case(nn.Upsample(scale_factor=1.7), PLANE)
    with pytest.raises(UnsupportedOp, match=r"(?s)interpolate \(layer 'function'\).*model\.inputs"):
        build("ncnn", resized.graph(), tmp_path)


def test_an_empty_batch_is_refused(tmp_path):
    run = modelpress.load(build("ncnn", CASES["dynamic_batch"].graph(), tmp_path).folder)
    with pytest.raises(modelpress.InputError, match="empty"):
        run(np.zeros((0, 3, 8, 10), np.float32))


def test_an_image_smaller_than_a_window_is_refused(tmp_path):
    pooled = case(nn.MaxPool2d(3, 2), PLANE)
    run = modelpress.load(build("ncnn", pooled.graph(), tmp_path).folder)
    assert run(np.ones((1, 4, 5, 5), np.float32))[0].shape == (1, 8, 1, 1)
    with pytest.raises(modelpress.InputError, match="'w' to be at least 5, not 4"):
        run(np.ones((1, 4, 5, 4), np.float32))


@pytest.mark.parametrize(("order", "batch_axis"), [(lambda n: n, 0), (lambda n: n * 0, None)])
def test_samples_that_look_up_their_own_rows_still_run_alone(order, batch_axis, tmp_path):
    def looked_up(x):
        return x[order(torch.arange(x.shape[0]))[:, None], torch.arange(8) // 2]

    dynamic = case(looked_up, BATCH)
    try:
        built = build("ncnn", dynamic.graph(), tmp_path)
    except UnsupportedOp:
        assert batch_axis is None
    else:
        assert built.info.details["inputs"][0].get("batch_axis") == batch_axis
        assert_matches(modelpress.load(built.folder, 1), dynamic)
