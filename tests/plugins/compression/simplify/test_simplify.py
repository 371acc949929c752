"""Each rewrite, against PyTorch, and each case in which it must decline."""

import logging

import pytest
import torch
import torchvision
from torch import nn

from modelpress.testing import run_stage
from tests.aten.importing import DYNAMIC, checked, ops_of
from tests.zoo import CASES


def chain(*layers):
    class Chain(nn.Sequential):
        def __init__(self):
            super().__init__(*(make() for make in layers))

    return Chain


@pytest.mark.parametrize(
    ("layer", "norm", "shape"),
    [
        (lambda: nn.Conv1d(4, 6, 3, bias=False), lambda: nn.BatchNorm1d(6), [2, 4, 7]),
        (
            lambda: nn.Conv2d(4, 6, 3, groups=2),
            lambda: nn.BatchNorm2d(6, affine=False),
            [1, 4, 5, 5],
        ),
        (lambda: nn.ConvTranspose2d(4, 6, 2, 2, groups=2), lambda: nn.BatchNorm2d(6), [1, 4, 3, 3]),
        (lambda: nn.ConvTranspose3d(4, 4, 2), lambda: nn.BatchNorm3d(4), [1, 4, 2, 2, 2]),
        (lambda: nn.Linear(4, 6), lambda: nn.BatchNorm1d(6), [3, 4]),
    ],
)
def test_batch_norms_fold_into_the_layer_before(layer, norm, shape):
    (node,) = checked(chain(layer, norm, norm), shape).nodes
    assert (node.layer, node["weight"].parameter) == ("0", "0.weight")


def test_a_batch_norm_over_another_axis_stays_and_says_why(caplog):
    with caplog.at_level(logging.DEBUG, "modelpress"):
        graph = checked(chain(lambda: nn.Linear(4, 4), lambda: nn.BatchNorm1d(4)), [2, 4, 4])
    assert ops_of(graph) == ["linear", "batch_norm"]
    assert "another axis" in caplog.text


class ReadTwice(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3)

    def forward(self, x):
        raw = self.conv(x)
        return self.norm(raw), raw


def test_a_batch_norm_stays_if_its_input_is_read_elsewhere():
    assert ops_of(checked(ReadTwice)) == ["convolution", "batch_norm"]


def test_folding_leaves_a_shared_weight_to_its_other_users():
    graph = CASES["shared_weights"].graph()
    assert ops_of(graph).count("convolution") == 3
    weights = {node["weight"].data.tobytes() for node in graph.nodes if node.op == "convolution"}
    assert len(weights) == 3


def test_a_spelt_out_batch_norm_folds():
    frozen = chain(lambda: nn.Conv2d(3, 4, 3), lambda: torchvision.ops.FrozenBatchNorm2d(4))
    assert ops_of(checked(frozen)) == ["convolution"]


class Repeated(nn.Module):
    def __init__(self):
        super().__init__()
        self.block = nn.Sequential(nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3))

    def forward(self, x):
        return self.block(self.block(x))


def test_a_block_that_is_called_twice_keeps_one_folded_weight():
    first, second = checked(Repeated).nodes
    assert first["weight"] is second["weight"]


def writes_an_unread_tensor(x):
    unread = x.exp()
    if x.mean() > 0:
        x = x + unread.sum()
        unread.sin_()
    return x


def test_a_branch_gives_only_what_is_read():
    assert "sin" not in ops_of(checked(writes_an_unread_tensor, how="script"))


class Projection(nn.Module):
    def __init__(self):
        super().__init__()
        self.matrix, self.shift = nn.Parameter(torch.randn(10, 4)), nn.Parameter(torch.randn(4))

    def forward(self, x):
        return x @ self.matrix.softmax(0) + self.shift


def test_a_product_with_folded_constants_is_one_linear_layer():
    (node,) = checked(Projection).nodes
    assert (node.op, node["weight"].parameter, node["bias"].parameter) == (
        "linear",
        "matrix",
        "shift",
    )


def test_a_large_broadcast_constant_is_not_stored():
    graph = checked(lambda x: x + torch.ones(1100, 1000) + torch.ones(1100, 1000).sum(0), [1, 1000])
    assert "full" in ops_of(graph)
    assert max(value.data.size for value in graph.constants()) == 1000


@pytest.mark.parametrize(
    ("function", "ops"),
    [
        (lambda x: (x * 1 + 0).view(x.shape).relu().relu(), ["relu"]),
        (lambda x: x.transpose(1, 2).transpose(1, 2).exp(), ["exp"]),
        (lambda x: x.flatten(2).unsqueeze(1).reshape(x.size(0), 3, x.size(2), -1), []),
        (lambda x: (x + 2).exp() * (x + 2).exp(), ["add", "exp", "mul"]),
        (lambda x: (x + 2) * (x + 3), ["add", "add", "mul"]),
        (lambda x: x.mean(1) * torch.ones(1, 1, 1, 1), ["mean", "mul"]),
        (lambda x: x[:, :, 1:][:, :, 1:], ["slice", "slice"]),
    ],
)
def test_only_what_does_nothing_goes(function, ops):
    assert ops_of(checked(function, DYNAMIC)) == ops


def gates_in_place(x):
    first, second = (x * 2).chunk(2, 3)
    return first.sigmoid_() * second.tanh_()


def part_written_twice(x):
    y = x * 2
    part = y[:, 1:]
    y[:, 1:].exp_()
    part.neg_()
    return y


def test_writes_through_views_leave_no_round_trips():
    assert ops_of(checked(gates_in_place)) == ["mul", "split", "sigmoid", "tanh", "mul"]
    assert ops_of(checked(part_written_twice)) == ["mul", "slice", "exp", "neg", "slice_scatter"]


class Transposer(nn.Module):
    def forward(self, x):
        return x.transpose(1, 2)


def test_module_calls_keep_their_inputs_and_outputs():
    assert [node.layer for node in checked(chain(Transposer, Transposer)).nodes] == ["0", "1"]


def test_simplifying_again_changes_nothing():
    graph = CASES["dynamic_text"].graph()
    assert str(run_stage("simplify", graph)) == str(graph)


@pytest.mark.parametrize(("value", "resizes"), [(1.0, False), (0.5, True)])
def test_a_mask_of_ones_is_made_at_its_new_size(value, resizes):
    class Masked(nn.Module):
        def forward(self, x):
            mask = torch.full((1, x.shape[2], x.shape[3]), value)[None].long().float()
            small = x[..., ::2, ::2]
            return small + nn.functional.interpolate(mask, small.shape[2:])

    assert ("interpolate" in ops_of(checked(Masked, [1, 2, "height", "width"]))) == resizes
