"""Calls beyond the zoo's, against PyTorch, with fixed and with dynamic sizes."""

import pytest
import torch
import torch.nn.functional as F
import torchvision

from modelpress.api import StageError
from tests.aten.importing import DYNAMIC, IMAGES, checked, imported, ops_of

CANONICAL = {
    "decomposed": lambda x: (
        x.addcmul(x, x, value=2),
        torch.lerp(x, -x, 0.3),
        (1 / x.relu()).nan_to_num(0, 1, -1),
        F.cosine_similarity(x, x.flip(3)),
        x.rot90(1, (2, 3)),
    ),
    "normalization": lambda x: (
        F.layer_norm(x, x.shape[2:]),
        F.rms_norm(x, x.shape[3:]),
        F.instance_norm(x),
        F.batch_norm(x, None, None, training=True),
        *torch.var_mean(x, 1),
        x.std(),
    ),
    "diagonals": lambda x: (
        x.diagonal(1, 2, 3),
        x.diagonal(-2, 3, 1),
        x.triu(1),
        (x > 0).tril(-1),
        (x[0, 0] * 1).fill_diagonal_(0),
    ),
    "differences": lambda x: (
        x.diff(),
        x.diff(2, 2, append=x[:, :, :1]),
        x.long().diff(prepend=x[..., :2] - 1),
        (x > 0).diff(dim=1),
    ),
    "windows": lambda x: (x.unfold(2, 3, 2), x.as_strided((2, 3), (4, 1), 1)),
    "picking": lambda x: (
        x.take_along_dim(x.argmax(1, keepdim=True), 1),
        F.one_hot(x.argmax(1), 3),
        x.masked_select(x > 0),
        x[:, x[0, :, 0, 0] > 0],
        x[:, x[0, :, 0, 0].argmax()],
    ),
    "sizes_as_numbers": lambda x: (
        x * x.size(-1) ** -0.5,
        x * (x.shape[2] / x.shape[3]),
        x.view(x.size(0), -1)[:, : x.size(2) * 2 // 3],
        torch.tensor([x.shape[2], x.shape[3]]),
        torch.linspace(-1, 1, x.shape[3]),
        x.new_full((2,), x.size(2)),
        x.repeat(x.size(0), 1, 1, 1),
        x.shape[0],
    ),
    "sizes_as_settings": lambda x: (
        F.avg_pool2d(x, x.shape[2:]),
        F.max_pool2d(x, x.size()[2:]),
        F.pad(x, (0, -x.shape[3] % 4, 1, x.shape[2] - 9)),
        F.interpolate(x, scale_factor=0.7, recompute_scale_factor=True),
        x.roll(1, 2),
        x.amax(2, keepdim=True).squeeze(2).squeeze(2),
    ),
    "promotion": lambda x: (
        (x > 0) + (x > 1),
        (x > 0) * 2.5,
        x.int() + x.long(),
        x.int() * 2,
        x.double() + x,
        ~x.long(),
        x.long().clamp(min=0.5),
        torch.where(x > 0, 1, 2),
        x.clamp(x.mean(), x.amax(1, True)),
        x.clamp(1, -1),
        (x > 0).sum(1),
    ),
    "products": lambda x: (
        torch.einsum("...ij,...kj", x, x),
        torch.einsum("bchw,bchv,bcuv->bwu", x, x, x),
        torch.addmm(x[0, 0, 0, :1], x[0, 0], x[0, 1].T, beta=2, alpha=3),
        x[0, 0, 0].dot(x[0, 1, 0]),
        F.scaled_dot_product_attention(x[:, None], x[:, None], x[:, None], is_causal=True),
        F.scaled_dot_product_attention(x, x[:, :1], x[:, :1], enable_gqa=True),
    ),
    "in_place_forms": lambda x: (
        F.dropout(x * 1, 0.5, False, inplace=True),
        F.dropout2d(x * 1, 0.5, False, inplace=True),
        torch.add(x, 1, out=torch.empty_like(x)),
        torch.cat([x, x], out=torch.empty(0)),
        (x * 2).transpose_(1, 2).relu_(),
        (x * 2).copy_(x[:, :1]),
        x.data * 2,
    ),
    "operands_by_other_names": lambda x: (
        torch.rsub(x, 2, alpha=3),
        (x > 0) ^ (x < 1),
        x.swapaxes(1, 2),
        x[0, 0].mv(x[0, 0, 0]),
        torch.baddbmm(x[0, :, :1, :1], x[0], x[0].mT),
        *x.tensor_split([1, 3], 2),
        *x.tensor_split(torch.tensor(2), 1),
    ),
    "ops_that_share_a_rule": lambda x: (
        F.selu(x),
        F.celu(x, 0.5),
        x.new_ones(2),
        torch.zeros(x.shape[0], dtype=torch.long),
        torch.ops.aten.reflection_pad2d(x, [1, 1, 0, 2]),
        torch.ops.aten.frobenius_norm(x, [1, 2]),
        *x.min(1),
        *torch.std_mean(x, 1, correction=2, keepdim=True),
    ),
    "fourier": lambda x: (
        torch.fft.rfft2(x).abs(),
        torch.fft.irfft2(torch.fft.rfft2(x, norm="ortho") * 2j, s=x.shape[2:]),
        torch.fft.ifft(torch.fft.fft(x, 6, dim=2).conj(), 9, norm="forward").imag,
        torch.fft.irfft(torch.fft.rfft(x) / (torch.fft.rfft(x.flip(3)).abs() + 1j)),
        torch.stft(x.flatten(1), 16, 5, 12, torch.hann_window(12), return_complex=True).real,
    ),
    "rotary": lambda x: torch.view_as_real(
        torch.view_as_complex(x[..., :2].contiguous()) * torch.polar(x[..., 2].abs(), x[..., 3])
    ),
}

KEPT = {
    "aten::col2im": lambda x: F.fold(F.unfold(x, 2), x.shape[2:], 2),
    "aten::max_unpool2d": lambda x: F.max_unpool2d(
        *F.max_pool2d(x, 2, return_indices=True), 2, output_size=x.shape[2:]
    ),
    "aten::cummax": lambda x: tuple(x.cummax(2)),
    "torchvision::nms": lambda x: torchvision.ops.nms(
        torch.cat([x[0, 0, :, :2], x[0, 0, :, :2] + 2], 1), x[0, 1, :, 0], 0.3
    ),
}


@pytest.mark.parametrize("shape", [IMAGES, DYNAMIC], ids=["fixed", "dynamic"])
@pytest.mark.parametrize("name", CANONICAL)
def test_lowers_to_canonical_ops(name, shape):
    assert [op for op in ops_of(checked(CANONICAL[name], shape)) if "::" in op] == []


@pytest.mark.parametrize("op", KEPT)
def test_an_op_without_a_rule_keeps_its_name_and_runs(op):
    assert op in ops_of(checked(KEPT[op], DYNAMIC))


def test_a_position_table_keeps_the_name_of_the_length():
    table = torch.randn(50, 4)
    graph = checked(lambda x: x + table[: x.shape[1]], ["batch", "height", 4])
    assert graph.outputs[0].shape == ("batch", "height", 4)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x + torch.randn_like(x), "randn_like.*random"),
        (lambda x: x.clone().uniform_(), "uniform_.*random"),
        (lambda x: F.dropout(x, 0.5), "dropout in training mode"),
        (lambda x: F.scaled_dot_product_attention(x, x, x, dropout_p=0.1), "with dropout"),
        (lambda x: F.batch_norm(x, torch.zeros(3), torch.ones(3), training=True), "training mode"),
        (lambda x: x.bfloat16().float(), "cannot hold bfloat16"),
        (lambda x: torch.fft.fft(x).sqrt().real, "sqrt.*complex"),
    ],
)
def test_refuses_what_no_graph_computes(function, cause):
    with pytest.raises(StageError, match=cause):
        imported(function)
