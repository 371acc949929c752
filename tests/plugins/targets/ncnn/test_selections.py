"""Ops that choose their places as the model runs, and ncnn's less common layers."""

import functools
import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torchvision import ops

import modelpress
from modelpress.api import UnsupportedOp
from modelpress.testing import build
from modelpress_plugins.targets.ncnn import sizes
from tests.passes.test_masked_ops import DENSE, TABLE, assigned, rows
from tests.plugins.targets.pnnx.builds import case_of, findings
from tests.zoo import assert_matches
from tests.zoo.case import Function


@pytest.fixture
def built(tmp_path):
    """Build a module class or a function, and check it against PyTorch."""

    def check(target, *inputs, tolerance=1e-5, **dims):
        is_module = isinstance(target, type | functools.partial)
        case = case_of(target if is_module else lambda: Function(target), *inputs, dims=dims)
        run = modelpress.load(build("ncnn", case.graph(), tmp_path).folder, 1)
        assert_matches(run, case, tolerance)
        return run, case.module()

    return check


def assert_same(run, module, *inputs):
    with torch.no_grad():
        np.testing.assert_allclose(run(*inputs)[0], module(*inputs), 1e-4, 1e-5)


class UNet(nn.Module):
    def __init__(self, down, mode, join):
        super().__init__()
        self.downs, self.mode, self.join = nn.ModuleList(down() for _ in range(4)), mode, join

    def forward(self, x):
        skips = [x]
        for down in self.downs:
            skips.append(down(skips[-1]))
        x = skips.pop()
        for skip in reversed(skips):
            x = F.interpolate(x, scale_factor=2)
            x = self.join(centred(x, *skip.shape[2:], self.mode), skip)
        return x


def centred(x, height, width, mode="constant"):
    rows, columns = height - x.shape[2], width - x.shape[3]
    return F.pad(x, (columns // 2, columns - columns // 2, rows // 2, rows - rows // 2), mode)


def pooled_with_same_padding(x):
    for _ in range(3):
        needed = [((torch.as_tensor(n) / 2).ceil() - 1) * 2 + 3 - n for n in x.shape[2:]]
        rows, columns = (amount.clamp(min=0).long() for amount in needed)
        x = F.avg_pool2d(centred(x, x.shape[2] + rows, x.shape[3] + columns), 3, 2)
    return x


def to_multiple(mode):
    return lambda x: F.pad(x, (x.shape[3] % 3, -x.shape[3] % 8, 2, x.shape[2] % 5 - 2), mode)


PADDED = {
    "pooled": functools.partial(
        UNet, lambda: nn.MaxPool2d(2), "constant", lambda *maps: torch.cat(maps, 1)
    ),
    "strided": functools.partial(UNet, lambda: nn.Conv2d(3, 3, 3, 2, 1), "replicate", torch.add),
    "grown or cut": lambda x: centred(x, 24, 30),
    "same": pooled_with_same_padding,
    **{mode: to_multiple(mode) for mode in ("constant", "reflect", "replicate", "circular")},
}


@pytest.mark.parametrize("name", PADDED)
def test_padding_follows_the_size_of_the_input(name, built):
    run, module = built(PADDED[name], [1, 3, "h", "w"], h=32, w=48)
    for height, width in [(17, 23), (31, 33), (16, 16), (45, 18)]:
        assert_same(run, module, torch.randn(1, 3, height, width))


def test_the_range_of_a_size_holds_all_its_values():
    h, w = sizes.DynamicSize(("h",)), sizes.DynamicSize(("w",))
    half = (h + 1) // 2
    formulas = [
        lambda h, w: h - h // 4 * 4,
        lambda h, w: (h + 1) // 2 - (h + 1) // 2 // 3 * 3,
        lambda h, w: sizes.remainder(5 - h, 4),
        lambda h, w: sizes.floor_quotient(h - w, 2) * 2 - h + w,
        lambda h, w: sizes.smaller(h * w, 7) - sizes.larger(3 - w, 0),
    ]
    assert sizes.range_of(half - half // 2 * 2) == (0, 1)
    for formula, (a, b) in itertools.product(formulas, itertools.product(range(1, 14), repeat=2)):
        size = formula(h, w)
        assert sizes.evaluate(size, {"h": a, "w": b}, {}) == formula(a, b)
        assert sizes.range_of(size).low <= formula(a, b) <= sizes.range_of(size).high


@pytest.mark.parametrize(
    "function",
    [
        *(DENSE[name] for name in ("domain without 1", "columns", "smaller mask", "standardized")),
        assigned(rows, lambda v: F.linear(v, TABLE.T @ TABLE)),
        lambda x: x.masked_scatter(x[..., :1] > 0, x * 2),
    ],
)
def test_masked_assignments(function, built):
    built(function, [2, "t", 4], t=9)


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        pytest.param(lambda x: tuple(x.topk(300)), [1, 8400], id="anchors"),
        pytest.param(lambda x: tuple(x.topk(70, 1, False)), [2, 601, 3], id="smallest"),
        pytest.param(lambda x: x.argsort(1, True)[:, :100], [1, 8400], id="head of a sort"),
        pytest.param(lambda x: tuple(x.round().sort(dim=1, stable=True)), [2, 50, 3], id="stable"),
        pytest.param(
            lambda x: x.round().masked_fill(x < 1, -torch.inf).topk(200)[0].exp(),
            [4, 701],
            id="equal and infinite",
        ),
    ],
)
def test_the_largest_come_in_order(function, shape, built):
    built(function, shape)


def test_the_best_anchors_of_any_number(built):
    def best(x):
        return x.gather(1, x[..., 0].topk(70)[1][..., None].expand(-1, -1, 4))

    run, module = built(best, [1, "n", 4], n=100)
    assert_same(run, module, torch.randn(1, 70, 4))
    assert_same(run, module, torch.randn(1, 5001, 4))
    with pytest.raises(modelpress.InputError, match="'n' to be at least 70"):
        run(torch.randn(1, 69, 4))


def test_the_pairs_to_compare_are_not_stored(built, tmp_path):
    built(lambda x: x.topk(300)[0], [1, 500])
    assert next(tmp_path.rglob("model.ncnn.bin")).stat().st_size < 20_000


def test_too_long_a_sort_is_refused(built):
    with pytest.raises(UnsupportedOp, match=r"aten::sort .*9000 elements"):
        built(lambda x: x.sort()[0], [1, 9000])


@pytest.mark.parametrize(("batch", "count"), [(1, 5), (2, 5), (2, "n")])
@pytest.mark.parametrize(
    ("op", "settings"),
    [
        (ops.roi_align, {"spatial_scale": 0.5, "aligned": True}),
        (ops.roi_align, {"sampling_ratio": 2}),
        (ops.roi_pool, {"spatial_scale": 0.5}),
        (ops.ps_roi_align, {"spatial_scale": 3.0}),
        (ops.ps_roi_pool, {"spatial_scale": 0.5}),
    ],
)
def test_pooling_over_boxes(op, settings, batch, count, built):
    def pooled(x, numbers):
        images, starts = (numbers[:, :1] > 0) * (batch - 1.0), numbers[:, 1:3] * 6 + 2
        boxes = torch.cat([images, starts, starts + numbers[:, 3:].abs() * 19 + 0.1], 1)
        return op(x, boxes, (3, 2), **settings)

    # Sampling an image magnifies the rounding of its coordinates.
    dims = {"n": 5} if count == "n" else {}
    built(pooled, [batch, 12, 10, 13], [count, 5], tolerance=5e-5, **dims)


def test_bins_have_torchvisions_edges_at_every_size(built):
    run, module = built(lambda x, b: ops.roi_pool(x, [b], (7, 2)), [1, 2, 70, 3], [69, 4])
    ramp = torch.arange(210.0).reshape(70, 3)
    boxes = torch.tensor([[0.0, 2, 1, 1 + height] for height in range(1, 70)])
    assert_same(run, module, torch.stack([ramp, -ramp])[None], boxes)


def test_a_box_that_ends_before_it_starts_gives_zeros(tmp_path):
    def pooled(x, corner):
        boxes = torch.cat([corner * 0 + 9, corner + 14], 1)
        return ops.roi_align(x, [boxes], 2, aligned=True)

    case = case_of(lambda: Function(pooled), [1, 2, 16, 16], [1, 2])
    run = modelpress.load(build("ncnn", case.graph(), tmp_path).folder, 1)
    assert not run(torch.ones(1, 2, 16, 16), torch.tensor([[0.0, -12.0]]))[0].any()


class Deformable(nn.Module):
    def __init__(self, channels, groups, offset_groups, masked):
        super().__init__()
        window = {"kernel_size": (3, 2), "stride": (2, 1), "padding": (1, 2), "dilation": (1, 2)}
        self.taps, self.masked = 6 * offset_groups, masked
        self.fields = nn.Conv2d(channels, 3 * self.taps, **window)
        self.conv = ops.DeformConv2d(channels, 8, groups=groups, bias=masked, **window)

    def forward(self, x):
        offset, mask = self.fields(x).split([2 * self.taps, self.taps], 1)
        return self.conv(x, offset * 3, mask.sigmoid() if self.masked else None)


@pytest.mark.parametrize("settings", [(3, 1, 1, True), (16, 1, 1, False), (12, 2, 3, True)])
def test_deformable_convolutions(settings, built):
    built(functools.partial(Deformable, *settings), [2, settings[0], 9, 8], tolerance=5e-5)


class Recurrent(nn.Module):
    def __init__(self, layer, **settings):
        super().__init__()
        self.layer = layer(4, 5, **settings)

    def forward(self, x):
        y, state = self.layer(x)
        return (y, *state) if isinstance(state, tuple) else (y, state)


@pytest.mark.parametrize(
    ("layer", "settings"),
    [
        (nn.RNN, {"bias": False}),
        (nn.RNN, {"num_layers": 2, "bidirectional": True}),
        (nn.LSTM, {"proj_size": 3, "bidirectional": True}),
    ],
)
def test_recurrent_layers_of_a_dynamic_length(layer, settings, built):
    built(functools.partial(Recurrent, layer, **settings), ["t", 2, 4], t=5)


def nearest(x):
    settings = itertools.product(("zeros", "border", "reflection"), (False, True))
    halves = (x[..., :2] * 4).round() / 4
    return tuple(F.grid_sample(x[..., :5, :4], halves, "nearest", *pair) for pair in settings)


@pytest.mark.parametrize(
    "function",
    [
        nearest,
        lambda x: F.fold(x[0].flatten(1), (7, 8), 2),
        lambda x: F.conv_transpose2d(x, x.transpose(0, 1)[..., :3, :2], x[0, 0, 0, :2], 2, 1, 1),
        lambda x: F.conv_transpose1d(x[:, :, 0], x[0, :, :1, :3], groups=4, stride=2),
        lambda x: tuple((x * scale).asinh() for scale in (1e-6, 1, 1e25)),
        lambda x: ((x.abs() + 1).acosh(), (x.tanh() * 0.9).atanh(), (x * 50).logaddexp(x.flip(1))),
    ],
)
def test_other_ops_that_ncnn_has_layers_for(function, built):
    built(function, [2, 4, 6, 7])


class HalfEncoder(nn.Module):
    def __init__(self):
        super().__init__()
        layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 4, 1)
        self.body = nn.Sequential(*layers).half()

    def forward(self, x):
        return self.body(x.half()).float()


def test_a_model_in_half_precision_passes_validation(tmp_path):
    case = case_of(HalfEncoder, [1, 3, 8, 8])
    found = findings(build("ncnn", case.graph(), tmp_path), case)
    assert not found.misses and found.metrics["max_error"] < 2e-3
