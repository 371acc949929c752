"""The ops between layers as primitives, on drawn sizes and layouts, against torch."""

import random
from functools import partial

import pytest
import torch
from torch.nn import functional

from modelpress_plugins.targets.mkldnn.runtime import onednn
from modelpress_plugins.targets.mkldnn.runtime.kernel_spec import Post
from modelpress_plugins.targets.mkldnn.runtime.primitives import steps
from modelpress_plugins.targets.mkldnn.runtime.primitives.segment import as_kernel
from tests.plugins.targets.mkldnn.test_algorithms import ACTIVATIONS

DRAWS = 60
ROUNDING = {torch.float32: 2e-6, torch.bfloat16: 2**-8}


@pytest.fixture(params=[torch.float32, torch.bfloat16])
def dtype(request):
    if request.param == torch.bfloat16 and not onednn.has_kernels("bf16"):
        pytest.skip(onednn.unfused_warning("bf16"))
    return request.param


def images(dtype=torch.float32):
    """In any order of axes, and some with gaps or repeats."""
    rng = random.Random(0)
    for _ in range(DRAWS):
        shape = [rng.choice([1, 2, 3]), rng.choice([1, 3, 8, 17, 64, 70])]
        shape += [rng.choice([1, 2, 3, 5, 8, 13]) for _ in range(2)]
        x = torch.randint(256, shape) if dtype == torch.uint8 else 3 * torch.randn(shape)
        order = rng.sample(range(4), 4)
        x = x.to(dtype).permute(order).contiguous().permute([order.index(i) for i in range(4)])
        yield rng, rng.choice([x, x, x[..., ::2], x[:, :1].expand(shape)])


def assert_near(got, want):
    assert got.shape == want.shape
    assert ((got - want).abs() <= ROUNDING[got.dtype] * want.abs().clamp(min=1)).all()


def assert_pools_exactly(dtype):
    for rng, x in images(dtype):
        kernel = [rng.randint(1, 5) for _ in range(2)]
        padding = [rng.randint(0, size // 2) for size in kernel]
        window = {"kernel_size": kernel, "stride": rng.choices([1, 2, 3], k=2), "padding": padding}
        if all(n + 2 * p >= k for n, p, k in zip(x.shape[2:], padding, kernel, strict=True)):
            got = as_kernel(partial(steps.max_pool, **window), 1)(x)
            assert torch.equal(got.float(), functional.max_pool2d(x.float(), **window)), window


def test_max_pooling_of_floats(dtype):
    assert_pools_exactly(dtype)


def test_max_pooling_of_bytes():
    assert_pools_exactly(torch.uint8)


def test_the_global_average(dtype):
    for _, x in images(dtype):
        assert_near(as_kernel(steps.global_average, 1)(x), x.double().mean((2, 3), keepdim=True))


def test_scaling_channels(dtype):
    for _, x in images(dtype):
        gains = torch.randn(*x.shape[:2], 1, 1).to(dtype)
        assert torch.equal(as_kernel(steps.scale_channels, 2)(x, gains), x * gains)


def test_activations(dtype):
    for rng, x in images(dtype):
        op, arguments, function = rng.choice(ACTIVATIONS[1:])
        step = partial(steps.activation, post=Post(op=op, arguments=arguments))
        assert_near(as_kernel(step, 1)(x), function(x.double()))


@pytest.mark.parametrize("order", [None, [0, 2, 3, 1]])
@pytest.mark.parametrize("smoothed", [False, True])
def test_quantizing_rounds_ties_to_even_and_saturates(order, smoothed):
    for rng, x in images():
        x, zero_point = (x * 128).round() / 64, rng.choice([0, 114, 255])
        x[0, 0, 0, 0] = rng.choice([1e30, -1e30, torch.inf, -torch.inf])
        gains = torch.randint(1, 8, x.shape[-1:]) / 4 if smoothed else None
        grid = {"scale": 1 / 32, "zero_point": zero_point, "gains": gains}
        got = as_kernel(partial(steps.convert, dtype=torch.uint8, order=order, **grid), 1)(x)
        exact = x * 32 * (gains if smoothed else 1) + zero_point
        assert torch.equal(got, exact.round().clamp(0, 255).to(torch.uint8))
        assert order is None or got.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("order", [None, [0, 2, 3, 1]])
def test_casting_is_torchs(dtype, order):
    for _, x in images():
        narrow = as_kernel(partial(steps.convert, dtype=dtype, order=order), 1)(x)
        assert torch.equal(narrow, x.to(dtype))
        assert torch.equal(
            as_kernel(partial(steps.convert, dtype=torch.float32), 1)(narrow), narrow
        )
