"""Every algorithm, on drawn layers and post-ops, against torch's plain kernels in float64."""

import random
from dataclasses import replace

import pytest
import torch
from torch.nn import functional

from modelpress_plugins.compression.quantize.rounding import round_nearest
from modelpress_plugins.targets.mkldnn.post_ops import POST_OPS, binary_filter
from modelpress_plugins.targets.mkldnn.runtime import onednn
from modelpress_plugins.targets.mkldnn.runtime.algorithms import ALGORITHMS, candidates
from modelpress_plugins.targets.mkldnn.runtime.fused import bind
from modelpress_plugins.targets.mkldnn.runtime.kernel_spec import KernelSpec, Post

pytestmark = pytest.mark.usefixtures("either_route")

DRAWS = 40

ACTIVATIONS = [
    (None, (), lambda y: y),
    ("relu", (), torch.relu),
    ("leaky_relu", (0.2,), lambda y: functional.leaky_relu(y, 0.2)),
    ("clamp", (-0.3, 0.6), lambda y: y.clamp(-0.3, 0.6)),
    ("clamp", (None, 1), lambda y: y.clamp(max=1)),
    ("sigmoid", (), torch.sigmoid),
    ("tanh", (), torch.tanh),
    ("gelu", ("none",), functional.gelu),
    ("gelu", ("tanh",), lambda y: functional.gelu(y, approximate="tanh")),
    ("silu", (), functional.silu),
    ("hardswish", (), functional.hardswish),
    ("hardsigmoid", (), functional.hardsigmoid),
]


def draw_layer(rng, precision, kind):
    def per_axis(*choices):
        return [rng.choice(choices) for _ in range(axes)]

    axes = 0 if kind == "linear" else 2 if kind in ("stem", "3x3") else rng.choice([1, 2, 2, 3])
    groups = rng.choice([1, 1, 2, 16]) if kind in ("convolution", "transposed") else 1
    ins, outs = (rng.choice([1, 1, 2, 3, 6, 8, 20]) for _ in range(2))
    kernel, stride, dilation = per_axis(1, 2, 3), per_axis(1, 1, 2, 3), per_axis(1, 1, 2)
    padding, extra = per_axis(0, 0, 1, 2), [0] * axes
    if kind == "pointwise":
        kernel, padding = [1] * axes, [0] * axes
    if kind == "3x3":
        kernel, stride, padding, dilation = [3, 3], [1, 1], [1, 1], [1, 1]
    if kind == "stem":
        ins, kernel, stride[1], dilation[1] = 3, per_axis(1, 2, 3, 7), 2, 1
    least = [
        max((k - 1) * d + 1 - 2 * p, 1) for k, d, p in zip(kernel, dilation, padding, strict=True)
    ]
    shape = [outs * groups, ins, *kernel]
    if kind == "transposed":
        shape[:2], least = (ins * groups, outs), [2 * p + 1 for p in padding]
        extra = [rng.randrange(max(s, d)) for s, d in zip(stride, dilation, strict=True)]
    size = [rng.choice([1, 2]), ins * groups, *(n + rng.choice([0, 1, 4, 7]) for n in least)]
    if kind == "linear":
        size = [*(rng.choice([1, 2, 5]) for _ in range(rng.randrange(4))), ins]
    weight = torch.randn(shape) / (ins * torch.Size(kernel).numel()) ** 0.5
    bias = torch.randn(outs * groups) if rng.random() < 0.7 else None
    geometry = (size, stride, padding, dilation, kind == "transposed", extra, groups)
    return layer_of(precision, weight, bias, geometry, rng.choice([0, 120]))


def layer_of(precision, weight, bias, geometry, zero_point):
    if precision == "int8":
        rounded = round_nearest(weight.numpy(), pair_safe=True)
        integers, scale = torch.from_numpy(rounded.integers), torch.from_numpy(rounded.scale)
        return KernelSpec(precision, integers, bias, *geometry, scale, 0.02, zero_point)
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    return KernelSpec(
        precision, weight.to(dtype), bias if bias is None else bias.to(dtype), *geometry
    )


def draw_tensor(rng, shape, dtype, grid):
    """A tensor in any layout, and the real numbers that it stands for."""
    order = rng.sample(range(len(shape)), len(shape))
    scattered = [shape[axis] for axis in order]
    # Mostly 255, as only the largest products can saturate.
    data = torch.randint(512, scattered).clamp(max=255) if grid else torch.randn(scattered)
    tensor = data.to(torch.uint8 if grid else dtype).permute(torch.tensor(order).argsort().tolist())
    return tensor, (tensor.double() - grid[1]) * grid[0] if grid else tensor.double()


def exact(layer, x):
    weight, bias = layer.weight.double(), None if layer.bias is None else layer.bias.double()
    if layer.weight_scale is not None:
        weight = weight * layer.weight_scale.view(-1, *[1] * (weight.ndim - 1))
    if not layer.axes:
        return functional.linear(x, weight, bias)
    geometry = (layer.stride, layer.padding, layer.dilation, layer.transposed, layer.output_padding)
    return torch.convolution(x.contiguous(), weight, bias, *geometry, layer.groups)


def check(rng, layer):
    int8 = layer.precision == "int8"
    grid = (layer.input_scale, layer.input_zero_point) if int8 else None
    x, real = draw_tensor(rng, layer.input_size, layer.dtype, grid)
    want, operands = exact(layer, real), [x]
    output_grid = rng.choice([None, (0.05, 0), (0.05, 100)]) if int8 else None
    post = Post(output_grid=output_grid)
    op, arguments, activation = rng.choice(ACTIVATIONS)
    binary = rng.choice([None, None, "add", "add", "mul"])
    if binary and not binary_filter(layer.site, binary, want.shape, want.shape):
        # Sizes may turn out other than those that the passes saw.
        shape = [1 if rng.random() < 0.1 else size for size in want.shape]
        other_grid = output_grid and (0.03, rng.choice([0, 90]))
        other, real = draw_tensor(rng, shape, layer.float_dtype, other_grid)
        want, operands = getattr(torch, binary)(want, real), [x, other]
        in_place = binary == "add" and rng.random() < 0.5
        post = post._replace(binary=binary, in_place=in_place, other_grid=other_grid)
        op, arguments, activation = rng.choice(ACTIVATIONS[: 2 if binary == "add" else 1])
    if op and not POST_OPS[op].filter(layer.site, *arguments):
        want, post = activation(want), post._replace(op=op, arguments=arguments)
    bound = {"fp32": 2e-5, "bf16": 2**-6, "int8": 2e-5}[layer.precision] * max(want.abs().max(), 1)
    if output_grid:
        want, bound = (want / output_grid[0] + output_grid[1]).clamp(0, 255), 0.501
    for name in candidates(layer):
        given = [operand.clone() for operand in operands]
        where = f"{name}, {post}, {replace(layer, weight=layer.weight.shape, bias=None)}"
        got = bind(layer, ALGORITHMS[name].prepack(layer), post)(*given)
        assert got.dtype == (torch.uint8 if output_grid else layer.float_dtype), where
        assert got.shape == want.shape, where
        assert (got - want).abs().max() <= bound, where
        kept = 1 if post.in_place else 2
        assert all(map(torch.equal, given[:kept], operands)), f"{where} wrote to an operand"


@pytest.mark.parametrize("precision", ["fp32", "bf16", "int8"])
@pytest.mark.parametrize(
    "kind", ["convolution", "pointwise", "3x3", "stem", "transposed", "linear"]
)
def test_every_candidate_computes_the_layer(precision, kind):
    if not onednn.has_kernels(precision):
        pytest.skip(onednn.unfused_warning(precision))
    if (precision, kind) == ("int8", "transposed"):
        pytest.skip("quantize leaves transposed convolutions in float")
    rng = random.Random(0)
    torch.manual_seed(0)
    with torch.inference_mode():
        for _ in range(DRAWS):
            check(rng, draw_layer(rng, precision, kind))


@pytest.mark.parametrize("precision", ["fp32", "bf16", "int8"])
@pytest.mark.parametrize(
    ("size", "kernel", "stride", "padding", "dilation"),
    [
        ([1, 3, 1], [1], [2], [1], [2]),
        ([2, 16, 3, 1, 1], [2, 3, 1], [2, 1, 3], [0, 2, 2], [1, 1, 2]),
        ([2, 8, 5, 2, 1], [1, 3, 2], [2, 1, 1], [0, 1, 1], [1, 1, 2]),
        ([2, 2, 1, 4, 5], [3, 1, 2], [1, 1, 1], [2, 0, 0], [1, 1, 1]),
        ([1, 1, 7, 9, 4], [3, 3, 3], [1, 1, 2], [0, 0, 0], [1, 2, 1]),
        ([2, 1, 4, 3, 3], [3, 2, 3], [2, 1, 2], [0, 0, 0], [1, 1, 1]),
    ],
)
def test_geometries_that_onednn_gets_wrong(precision, size, kernel, stride, padding, dilation):
    if not onednn.has_kernels(precision):
        pytest.skip(onednn.unfused_warning(precision))
    weight = torch.randn(6, size[1], *kernel) / 4
    geometry = (size, stride, padding, dilation, False, [0] * len(kernel), 1)
    with torch.inference_mode():
        check(random.Random(0), layer_of(precision, weight, None, geometry, zero_point=120))


@pytest.mark.parametrize("groups", [1, 2])
def test_an_int8_depthwise_convolution_with_a_large_multiplier(groups):
    geometry = ([1, groups, 20, 14], [1, 1], [1, 1], [1, 1], False, [0, 0], groups)
    layer = layer_of("int8", torch.randn(70 * groups, 1, 3, 3) / 3, None, geometry, zero_point=120)
    with torch.inference_mode():
        check(random.Random(0), layer)
