"""What is fused, what is not, and that either way the numbers are PyTorch's."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from modelpress_plugins.targets.mkldnn.runtime.algorithms import ALGORITHMS
from tests.zoo import max_error

LAYERS = {
    "conv1d": (lambda: nn.Conv1d(4, 4, 3, padding=1), [2, 4, 7]),
    "conv2d": (lambda: nn.Conv2d(4, 4, 3, padding=1), [2, 4, 5, 7]),
    "conv3d": (lambda: nn.Conv3d(4, 4, 3, padding=1), [2, 4, 3, 5, 7]),
    "linear": (lambda: nn.Linear(4, 4), [2, 3, 4]),
    "transposed": (lambda: nn.ConvTranspose2d(4, 4, 3, padding=1, groups=2), [2, 4, 5, 7]),
}
ACTIVATIONS = {
    "relu": nn.ReLU(),
    "leaky_relu": nn.LeakyReLU(0.3),
    "clamp": nn.Hardtanh(-0.2, 0.4),
    "sigmoid": nn.Sigmoid(),
    "tanh": nn.Tanh(),
    "gelu": nn.GELU(),
    "silu": nn.SiLU(),
    "hardswish": nn.Hardswish(),
    "hardsigmoid": nn.Hardsigmoid(),
}
IMAGE = [2, 4, 5, 7]


class WiredOp(nn.Module):
    """`function(layers, *inputs)`."""

    def __init__(self, function, count=3, layer=LAYERS["conv2d"][0]):
        super().__init__()
        self.function = function
        self.layers = nn.ModuleList(layer() for _ in range(count))
        self.register_buffer("constant", torch.randn(IMAGE))

    def forward(self, *inputs):
        return self.function(self, *inputs)


def assert_right(made, *inputs):
    """Twice, since a buffer that was overwritten shows on the second call."""
    expected = made.eager(*inputs)
    for _ in range(2):
        given = [array.copy() for array in inputs]
        for actual, wanted in zip(made.run(*given), expected, strict=True):
            assert actual.shape == wanted.shape
            assert max_error(actual, wanted) < 1e-5
        assert all(map(np.array_equal, given, inputs))


@pytest.mark.parametrize("kind", LAYERS)
def test_every_activation_is_fused(kind, make, noise):
    layer, shape = LAYERS[kind]

    def branches(self, x):
        return tuple(f(a(x)) for a, f in zip(self.layers, ACTIVATIONS.values(), strict=True))

    made = make(WiredOp(branches, len(ACTIVATIONS), layer), shape)
    assert [run["post_op"] for run in made.runs] == list(ACTIVATIONS)
    assert set(made.ops) <= {"mkldnn::prepack", "mkldnn::run", "mkldnn::reorder"}
    assert_right(made, 3 * noise(*shape))


@pytest.mark.parametrize("kind", ["conv1d", "conv2d", "conv3d", "linear"])
def test_sums_and_products_are_fused(kind, make, noise):
    def chain(self, x):
        a, b, c, d = self.layers
        y = a(x) * x
        y = (y + b(y.tanh())).relu()
        return (d(x) * (c(y) + x)).relu()

    layer, shape = LAYERS[kind]
    made = make(WiredOp(chain, 4, layer), shape)
    fused = [tuple(map(run.args.get, ("binary", "post_op", "in_place"))) for run in made.runs]
    assert sorted(fused, key=str) == [
        ("add", "relu", True),
        ("add", None, None),
        ("mul", None, None),
        ("mul", None, None),
    ]
    assert_right(made, noise(*shape))


def read_later(self, x):
    y = self.layers[0](x).relu()
    return (self.layers[1](x) + y) / y.exp()


def returned(self, x):
    y = self.layers[0](x).relu()
    return self.layers[1](x) + y, y


def viewed_before(self, x):
    y = self.layers[0](x).relu()
    view = y[:, :2]
    return self.layers[1](x) + y, view


def a_view(self, x):
    y = torch.cat([self.layers[0](x).relu(), x])
    return self.layers[1](x) + y[:2], y


def the_layers_input(self, x):
    y = self.layers[0](x).relu()
    return self.layers[1](y) + y


@pytest.mark.parametrize(
    "function",
    [
        lambda self, x: self.layers[1](x.sin()) + x,
        lambda self, x: self.layers[1](x) + self.constant,
        read_later,
        returned,
        viewed_before,
        a_view,
        the_layers_input,
    ],
)
def test_a_sum_never_overwrites_what_can_be_seen_again(function, make, noise):
    made = make(WiredOp(function), IMAGE)
    (run,) = [run for run in made.runs if run.args.get("binary") == "add"]
    assert "in_place" not in run.args
    assert_right(made, noise(*IMAGE))


class Looping(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.step, self.last = (nn.Conv2d(4, 4, 3, padding=1) for _ in range(3))

    def forward(self, x):
        base = self.first(x).relu()
        for _ in range(int(x.size(0))):
            x = (self.step(x) + base).relu()
            if x.mean() > 0:
                x = self.last(x).tanh()
        return x


def test_nested_blocks_are_fused_and_a_loop_leaves_outer_values_alone(make, noise):
    made = make(Looping(), ["batch", 4, 5, 7], script=True)
    nested = [run for run in made.runs if run.block is not made.graph]
    assert [(run["post_op"], "in_place" in run.args) for run in nested] == [
        ("relu", False),
        ("tanh", False),
    ]
    assert_right(made, noise(3, 4, 5, 7))


def test_a_result_that_is_read_twice_is_not_fused(make, noise):
    made = make(WiredOp(lambda self, x: ((y := self.layers[0](x)).relu(), y)), IMAGE)
    assert "relu" in made.ops
    assert_right(made, noise(*IMAGE))


@pytest.mark.parametrize(
    ("shape", "fused"),
    [([1, 4, 1, 1], True), ([2, 4, 1, 1], False), ([1, 1, 5, 7], False), ([3, 2, 4, 5, 7], False)],
)
def test_only_a_broadcast_by_channel_is_fused(shape, fused, make, noise):
    made = make(WiredOp(lambda self, x, y: y * self.layers[0](x)), IMAGE, shape)
    assert ("mul" not in made.ops) == fused
    assert_right(made, noise(*IMAGE), noise(*shape))


def test_an_expansion_is_undone(make, noise):
    module = WiredOp(lambda self, x, y: self.layers[0](x) + y.expand(IMAGE))
    made = make(module, IMAGE, [1, 4, 1, 1])
    assert not {"expand", "add"} & set(made.ops)
    assert_right(made, noise(*IMAGE), noise(1, 4, 1, 1))


def test_a_matrix_repeated_over_the_batch_is_not_copied(make, noise):
    module = WiredOp(lambda self, x, y: torch.bmm(x, y.expand(3, 4, 5)))
    made = make(module, [3, 2, 4], [1, 4, 5])
    assert made.ops == ["matmul"]
    assert_right(made, noise(3, 2, 4), noise(1, 4, 5))


def test_an_operand_may_turn_out_to_broadcast(make, noise):
    module = WiredOp(lambda self, x, y: (self.layers[0](x) + y.tanh()).relu())
    made = make(module, ["a", 4, "h", "w"], ["b", 4, "h", "w"])
    assert made.runs[0]["binary"] == "add"
    for first, second in [(2, 2), (1, 3), (3, 1), (0, 0)]:
        assert_right(made, noise(first, 4, 6, 5), noise(second, 4, 6, 5))


def test_dynamic_sizes_pass_through_the_geometries_that_need_care(make, noise):
    made = make(nn.Conv3d(1, 2, 3, (1, 1, 2), dilation=(1, 2, 1)), [1, 1, 7, 9, "w"])
    for width in (4, 32, 9, 3, 9):
        assert_right(made, noise(1, 1, 7, 9, width))


def test_an_input_is_reordered_once_and_stays_channels_last(make):
    def network(self, x):
        y = torch.max_pool2d(torch.cat([self.layers[0](x), self.layers[1](x)], 2), 2)
        return self.layers[2](y)

    assert make(WiredOp(network), IMAGE).ops.count("mkldnn::reorder") == 1


def test_a_dtype_that_onednn_lacks_runs_on_torchs_kernel(make, noise):
    module = WiredOp(lambda self, x: self.layers[0](x.double()).relu()).double()
    made = make(module, IMAGE)
    assert "convolution" in made.ops
    assert_right(made, noise(*IMAGE))


def test_winograd_runs_at_any_size(make, noise, monkeypatch):
    preferred = replace(ALGORITHMS["winograd"], preferred=lambda layer: True)
    monkeypatch.setitem(ALGORITHMS, "winograd", preferred)

    def block(self, x):
        y = self.layers[0](x).relu()
        return (self.layers[2](self.layers[1](y).relu()) + y).relu()

    module = WiredOp(block, layer=lambda: nn.Conv2d(128, 128, 3, padding=1))
    made = make(module, ["batch", 128, 3, "w"], dims={"batch": 1, "w": 14})
    assert {run["packed"].producer["algorithm"] for run in made.runs} == {"winograd"}
    for batch, width in [(1, 14), (2, 5), (1, 1)]:
        assert_right(made, noise(batch, 128, 3, width))
