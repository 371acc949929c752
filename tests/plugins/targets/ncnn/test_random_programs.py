"""Chains of ops on tensors of any rank, at sizes that ncnn packs by 4, 8 and 16, or not at all."""

import math
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import modelpress
from modelpress.testing import build, import_graph, model_of
from tests.zoo.case import Function

SIZES = [1, 1, 2, 3, 4, 5, 7, 8, 12, 16, 32]


def random_step(dice, x):
    """A function of a tensor of this shape. Torch may reject its arguments."""
    rank, axes, channels = x.dim(), max(x.dim() - 2, 1), x.shape[:2][-1]
    dim, order = dice.randrange(rank), dice.sample(range(rank), rank)
    dims, start = order[: dice.randint(1, rank)], dice.randint(-x.shape[dim], x.shape[dim] - 1)

    def integers(low, high, count=axes):
        return [dice.randint(low, high) for _ in range(count)]

    kernel, stride, dilation = integers(1, 4), integers(1, 3), integers(1, 2)
    padding, ceil = [dice.randint(0, size // 2) for size in kernel], dice.random() < 0.5
    groups = dice.choice([n for n in (1, 1, 2, 4, channels) if channels % n == 0])
    filters = torch.randn(groups * dice.choice([1, 2, 8]), channels // groups, *kernel)
    spreaders = torch.randn(channels, dice.choice([1, 4, 8]), *kernel)
    other = torch.randn([dice.choice([1, size]) for size in x.shape[dice.randrange(rank) :]])
    matrix, gains = torch.randn(dice.choice(SIZES), x.shape[-1]), torch.randn(channels)
    index = torch.tensor(integers(0, x.shape[dim] - 1, dice.choice(SIZES)))
    sides, sizes = integers(0, 2, 2 * axes), integers(1, 20)
    border = dice.choice(["constant", "reflect", "replicate", "circular"])
    resize = dice.choice(
        [{"size": sizes}, {"scale_factor": dice.choice([0.7, 1.1, 2.0, 2.2, 3.0])}]
    )
    mode = dice.choice(["nearest", "nearest-exact", "linear", "bilinear", "bicubic", "trilinear"])

    def ranked(name):
        return getattr(F, f"{name}{axes}d")

    return dice.choice(
        [
            lambda x: x.permute(order),
            lambda x: x.reshape([x.shape[axis] for axis in order]),
            lambda x: x[(*[slice(None)] * dim, slice(start, None, stride[0]))],
            lambda x: x.select(dim, start),
            lambda x: x.flip(dims).roll(2, dim),
            lambda x: torch.stack([x, torch.cat([x, -x], dim).narrow(dim, 1, x.shape[dim])], dim),
            lambda x: x.index_select(dim, index),
            lambda x: x.gather(dim, x.argmax(dim, keepdim=True)),
            lambda x: x.amax(dims, keepdim=True) - x.mean(dim, keepdim=True),
            lambda x: x.sum(dims, keepdim=True).expand_as(x),
            lambda x: x.softmax(dim).cumsum(order[0]),
            lambda x: other - x,
            lambda x: F.pad(x, sides, border),
            lambda x: F.linear(x, matrix),
            lambda x: x @ x.mT,
            lambda x: F.layer_norm(x, x.shape[dim:], eps=0.1),
            lambda x: F.prelu(F.group_norm(x, groups, gains, gains, 0.1), gains),
            lambda x: ranked("conv")(x, filters, None, stride, padding, dilation, groups).relu(),
            lambda x: ranked("conv_transpose")(x, spreaders, None, stride, padding, 0, groups),
            lambda x: ranked("max_pool")(x, kernel, stride, padding, dilation, ceil),
            lambda x: ranked("avg_pool")(x, kernel, stride, padding, ceil, start > 0),
            lambda x: ranked("adaptive_avg_pool")(x, sizes),
            lambda x: F.interpolate(x, mode=mode, **resize),
        ]
    )


def random_chain(seed, length, accepts=lambda step, x: True):
    """The steps, and the input followed by the result of each."""
    dice = random.Random(seed)
    torch.manual_seed(seed)
    shape = [dice.choice([1, 1, 2]), *(dice.choice(SIZES) for _ in range(dice.randint(2, 5)))]
    while math.prod(shape) > 8000:
        shape.pop()
    steps, results = [], [torch.randn(shape)]
    while len(steps) < length:
        step = random_step(dice, results[-1])
        try:
            result = step(results[-1])
        except (RuntimeError, ValueError, IndexError, AttributeError):
            continue
        if result.dim() > 2 and 0 < result.numel() < 30_000 and accepts(step, results[-1]):
            steps.append(step)
            results.append(result)
    return steps, results


@pytest.mark.parametrize("seed", range(60))
def test_a_random_chain_matches_torch(seed, tmp_path):
    steps, results = random_chain(seed, 5)

    def chain(x):
        return tuple(x := step(x) for step in steps)

    folder = build("ncnn", import_graph(model_of(Function(chain), results[:1])), tmp_path).folder
    for got, want in zip(modelpress.load(folder, 1)(results[0]), results[1:], strict=True):
        assert got.shape == want.shape
        assert np.abs(got - want.numpy()).max() <= 1e-4 * want.abs().max() + 1e-5
