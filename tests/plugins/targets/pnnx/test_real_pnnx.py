"""The real pnnx as outside truth: we write what it writes, and run what it writes."""

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
from torch import nn

from benchmarks.peers import pnnx_ncnn
from modelpress import InputError
from modelpress.testing import build
from modelpress_plugins.pnnx import PnnxModel
from tests.plugins.targets.pnnx.builds import case_of, operators_in
from tests.zoo import assert_matches

pytest.importorskip("pnnx")


def converted(case, folder):
    pnnx_ncnn.convert(case.module(), case.trials()[0], None, folder)
    assert_matches(PnnxModel(folder / "model.pnnx.param", folder / "model.pnnx.bin"), case)
    return operators_in(folder)


def by_ancestry(operators):
    """Key each operator by what it computes from, since the two orders need not agree."""
    keys, found = {}, {}
    for operator in operators:
        shapes = [(operand.shape, operand.dtype) for operand in operator.outputs]
        inputs = [keys[operand] for operand in operator.inputs]
        key = hash(str([operator.type, sorted(operator.params.items()), inputs, shapes]))
        keys.update(dict.fromkeys(operator.outputs, key))
        found[key] = operator
    assert len(found) == len(operators)
    return found


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_resnet_has_the_same_operators_parameters_shapes_and_tensors(name, tmp_path):
    """Three differences remain, none of which changes what is computed.

    - A convolution that took in its batch norm keeps its module path, where the real pnnx makes up
      `convbn2d_N`. Other made-up names differ in their numbers, which mean nothing.
    - The real pnnx marks the input of such a convolution `$input`, and that of no other module.
    - Folded weights differ in their last bits: we fold in float64.
    """
    case = case_of(lambda: timm.create_model(name), [1, 3, 64, 64])
    theirs = by_ancestry(converted(case, tmp_path / "real"))
    ours = by_ancestry(operators_in(build("pnnx", case.graph(), tmp_path).folder))
    assert ours.keys() == theirs.keys()
    modules = dict(case.module().named_modules())
    for key, real in theirs.items():
        operator = ours[key]
        if real.name.startswith("convbn2d_"):
            assert isinstance(modules[operator.name], nn.Conv2d)
        elif real.type.startswith("nn."):
            assert (operator.name, operator.keys) == (real.name, real.keys)
        assert operator.tensors.keys() == real.tensors.keys()
        for part, tensor in real.tensors.items():
            assert np.allclose(operator.tensors[part], tensor, 1e-5, 1e-6)


class Medley(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, 8, 3, 1, 1, padding_mode="reflect"), nn.BatchNorm2d(8)
        self.first, self.second = (
            nn.MultiheadAttention(8, 2, batch_first=b) for b in (True, False)
        )
        self.lstm, self.gru = nn.LSTM(8, 4, 2, batch_first=True, bidirectional=True), nn.GRU(8, 4)
        self.gain = nn.Parameter(torch.randn(8, 1, 1))
        self.layers = nn.ModuleList(
            [
                *(
                    nn.Upsample(scale_factor=1.5, mode="bilinear"),
                    nn.InstanceNorm2d(8, affine=True),
                ),
                *(nn.PixelShuffle(2), nn.ZeroPad2d(1), nn.GELU("tanh"), nn.AdaptiveMaxPool2d(2)),
                *(nn.LayerNorm(8), nn.ConstantPad2d(1, 0.5), nn.GroupNorm(2, 8), nn.PReLU(8)),
                *(nn.ConvTranspose2d(8, 4, 3, 2), nn.AvgPool2d(3, 2, 1), nn.Hardswish()),
            ]
        )

    def forward(self, x):
        x = self.norm(self.conv(x).relu())
        y = 1 - x * self.gain / 2.5
        tokens, written = y.flatten(2).transpose(1, 2), y.clone()
        written[:, :3] = written[:, 3:6] * 2
        written[:, 4, 1:] = x[:, 0, 1:]
        heads = tokens.view(1, -1, 2, 4).transpose(1, 2)
        return (
            *(layer(y) for layer in self.layers),
            *self.first(tokens, tokens, tokens),
            # With one tensor as key and value, the real pnnx reads freed memory and may abort.
            self.second(tokens, tokens + 1, tokens - 1, need_weights=False)[0],
            *(self.lstm(tokens)[0], *self.gru(tokens), written, tokens @ tokens.mT),
            *(F.interpolate(y, (5, 5)), F.interpolate(y, scale_factor=2.0, mode="bicubic")),
            *(y[:, 1:, ::2], y[:, 2], y[:, :, 1:, 2:5], y.mean((2, 3)), y.amax(1), y.max(1)[0]),
            *(*y.chunk(2, 1), *y.split([3, 5], 1), *y.unbind(0), torch.cat([y, x], 1)),
            *(F.pad(y, (1, 2), value=1.0), y.softmax(1), y.clamp(min=0.1), y.permute(0, 2, 3, 1)),
            *(y[:, :1].expand(-1, 3, -1, -1), y.repeat(1, 2, 1, 1), y.flip(1), y.roll(1, 2)),
            *(F.scaled_dot_product_attention(heads, heads, heads), torch.where(y > 0, y, x)),
            *((y > x).float(), F.max_pool2d(y, 2), y.argmax(1), y.topk(2)[0], F.normalize(y)),
            *(y.index_select(1, torch.tensor([1, 0])), torch.stack([y, x]), y.abs().sqrt() ** 3),
            *(torch.einsum("bld,bmd->blm", tokens, tokens), torch.maximum(x, y), y[:, [2, 0]]),
        )


def test_we_run_the_real_pnnxs_spelling_of_many_operators(tmp_path):
    types = {operator.type for operator in converted(case_of(Medley, [1, 3, 6, 8]), tmp_path)}
    assert types >= {"nn.MultiheadAttention", "nn.LSTM", "Tensor.slice_copy", "pnnx.Attribute"}


class LastState(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(8, 4)

    def forward(self, x):
        return self.lstm(x)[1][0]


def test_a_file_that_drops_an_unused_first_result_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"nn.LSTM 'lstm': it gives \[5, 1, 4\] for an operand"):
        converted(case_of(LastState, [5, 1, 8]), tmp_path)


class Shapely(nn.Module):
    def forward(self, x):
        _, channels, height, width = x.shape
        small = F.interpolate(x, (height // 2, width * 2))
        return x.reshape(1, channels * height, -1)[..., : width - 1], small / height


def test_we_run_the_real_pnnxs_expressions_of_dynamic_sizes(tmp_path):
    case = case_of(Shapely, [1, 3, "h", "w"], dims={"h": 6, "w": 8})
    pnnx_ncnn.convert(case.module(), case.trials()[0], None, tmp_path, "inputshape2=[1,3,4,20]")
    assert "(1,3,?,?)f32" in (tmp_path / "model.pnnx.param").read_text()
    assert_matches(PnnxModel(tmp_path / "model.pnnx.param", tmp_path / "model.pnnx.bin"), case)
