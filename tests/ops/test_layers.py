"""Convolution, products, recurrence, normalization, pooling and resizing."""

import numpy as np
import pytest
import torch
from hypothesis import assume
from torch import nn
from torch.nn import functional

from modelpress.ops.registry import trait
from tests.ops.drawing import FLOATS, Draw, drawn


def by_rank(name):
    return lambda input, **args: getattr(functional, f"{name}{input.ndim - 2}d")(input, **args)


@drawn(10)
def test_convolution(data):
    draw = Draw(data)
    axes, groups, transposed = draw.int(1, 3), draw.int(1, 3), draw.flag()
    kernel, stride, dilation = (draw.ints(axes, 1, 3) for _ in range(3))
    padding, extra = draw.ints(axes, 0, 2), [0] * axes
    ins, outs = draw.ints(2, 1, 3)
    if transposed:
        sizes = [draw.int(1, 3) + 2 * pad for pad in padding]
        extra = [draw.int(0, max(pair) - 1) for pair in zip(stride, dilation, strict=True)]
    else:
        extents = zip(kernel, dilation, padding, strict=True)
        sizes = [max((k - 1) * d + 1 - 2 * p, 1) + draw.int(0, 4) for k, d, p in extents]
    channels = [groups * ins, outs] if transposed else [groups * outs, ins]
    dtype = draw.choice("float32", "float64")

    def oracle(transposed, output_padding, **args):
        if transposed:
            return by_rank("conv_transpose")(**args, output_padding=output_padding)
        return by_rank("conv")(**args)

    draw.check(
        "convolution",
        oracle,
        input=draw.array([draw.int(1, 2), groups * ins, *sizes], dtype),
        weight=draw.array([*channels, *kernel], dtype),
        bias=draw.maybe(draw.array([groups * outs], dtype)),
        stride=stride,
        padding=padding,
        dilation=dilation,
        transposed=transposed,
        output_padding=extra,
        groups=groups,
    )


@drawn(2)
def test_linear(data):
    draw = Draw(data)
    dtype, outs = draw.choice(*FLOATS), draw.int(1, 5)
    input = draw.array(draw.shape(1), dtype)
    weight, bias = draw.array([outs, input.shape[-1]], dtype), draw.array([outs], dtype)
    draw.check("linear", functional.linear, input=input, weight=weight, bias=draw.maybe(bias))


@drawn(2)
def test_matmul(data):
    draw = Draw(data)
    dtype, batch = draw.choice(*FLOATS, "int64"), draw.shape(0, 3)
    rows, inner, columns = draw.ints(3, 1, 4)
    input = draw.array([*draw.broadcastable(batch), rows, inner], dtype)
    other = draw.array([*draw.broadcastable(batch), inner, columns], dtype)
    draw.check("matmul", torch.matmul, input=input, other=other)


@drawn(3)
def test_scaled_dot_product_attention(data):
    draw = Draw(data)
    batch, heads, queries, keys, width, value_width = draw.ints(6, 1, 4)
    shared = [draw.choice(batch, 1), draw.choice(heads, 1)]
    mask = draw.array(draw.broadcastable([batch, heads, queries, keys]))
    mask[mask < -0.3] = -np.inf

    def oracle(attn_mask, **args):
        mask = None if attn_mask is None else attn_mask.expand(batch, heads, queries, keys)
        return functional.scaled_dot_product_attention(**args, attn_mask=mask)

    draw.check(
        "scaled_dot_product_attention",
        oracle,
        query=draw.array([batch, heads, queries, width]),
        key=draw.array([*shared, keys, width]),
        value=draw.array([*shared, keys, value_width]),
        attn_mask=draw.maybe(mask),
        scale=draw.choice(1.0, 0.3),
    )


@pytest.mark.parametrize(("op", "module", "gates"), [("lstm", nn.LSTM, 4), ("gru", nn.GRU, 3)])
@drawn(2)
def test_recurrent(op, module, gates, data):
    draw = Draw(data)
    steps, batch, width, hidden = draw.ints(4, 1, 4)
    directions, biased = draw.int(1, 2), draw.flag()
    states = {"lstm": ["h0", "c0"], "gru": ["h0"]}[op]
    shapes = {"weight_ih": [width], "weight_hh": [hidden], "bias_ih": [], "bias_hh": []}
    weights = {
        name: draw.array([directions, gates * hidden, *tail]) if tail or biased else None
        for name, tail in shapes.items()
    }

    def oracle(input, h0, c0=None, **weights):
        parameters = {
            f"{name}_l0{suffix}": part
            for name, weight in weights.items()
            if weight is not None
            for suffix, part in zip(["", "_reverse"], weight, strict=False)
        }
        layer = module(width, hidden, bias=biased, bidirectional=directions == 2)
        initial = h0 if c0 is None else (h0, c0)
        output, final = torch.func.functional_call(layer, parameters, (input, initial))
        return [output, final] if c0 is None else [output, *final]

    initial = {name: draw.array([directions, batch, hidden]) for name in states}
    draw.check(op, oracle, input=draw.array([steps, batch, width]), **initial, **weights)


def affine(draw, shape):
    return {name: draw.maybe(draw.array(shape)) for name in ("weight", "bias")}


@drawn(2)
def test_batch_norm(data):
    draw = Draw(data)
    input = draw.array(draw.shape(2, 5))
    channels = [input.shape[1]]

    def oracle(running_mean, running_var, **args):
        statistics = {"running_mean": running_mean.detach(), "running_var": running_var.detach()}
        return functional.batch_norm(**args, **statistics)

    draw.check(
        "batch_norm",
        oracle,
        input=input,
        **affine(draw, channels),
        running_mean=draw.array(channels),
        running_var=np.abs(draw.array(channels)),
        eps=draw.choice(1e-5, 0.1),
    )


@drawn(2)
def test_layer_norm(data):
    draw = Draw(data)
    input = draw.array(draw.shape(1))
    shape = list(input.shape[draw.axis(input) :])
    settings = {"normalized_shape": shape, "eps": draw.choice(1e-3, 0.1), **affine(draw, shape)}
    draw.check("layer_norm", functional.layer_norm, input=input, **settings)


@drawn(2)
def test_group_norm(data):
    draw = Draw(data)
    groups, each = draw.int(1, 3), draw.int(1, 3)
    input = draw.array([draw.int(1, 2), groups * each, draw.int(2, 4), *draw.shape(0, 2)])
    settings = {"num_groups": groups, "eps": draw.choice(1e-3, 0.1)}
    draw.check(
        "group_norm",
        functional.group_norm,
        input=input,
        **settings,
        **affine(draw, [groups * each]),
    )


def windows(draw, dilation):
    kernel = draw.ints(len(dilation), 1, 4)
    sizes = [(k - 1) * d + draw.int(1, 5) for k, d in zip(kernel, dilation, strict=True)]
    return {
        "input": draw.array([*draw.ints(2, 1, 2), *sizes]),
        "kernel_size": kernel,
        "stride": draw.ints(len(kernel), 1, 4),
        "padding": [draw.int(0, k // 2) for k in kernel],
        "ceil_mode": draw.flag(),
    }


@drawn(6)
def test_max_pool(data):
    draw = Draw(data)
    dilation = draw.ints(draw.int(1, 3), 1, 2)
    draw.check("max_pool", by_rank("max_pool"), **windows(draw, dilation), dilation=dilation)


@drawn(6)
def test_avg_pool(data):
    draw = Draw(data)
    axes = draw.int(1, 3)

    def oracle(divisor_override, **args):
        override = {} if divisor_override is None else {"divisor_override": divisor_override}
        return by_rank("avg_pool")(**args, **override)

    draw.check(
        "avg_pool",
        oracle,
        **windows(draw, [1] * axes),
        count_include_pad=draw.flag(),
        divisor_override=draw.maybe(3) if axes > 1 else None,
    )


@pytest.mark.parametrize("op", ["adaptive_avg_pool", "adaptive_max_pool"])
@drawn(2)
def test_adaptive_pool(op, data):
    draw = Draw(data)
    axes = draw.int(1, 3)
    input = draw.array([*draw.ints(2, 1, 2), *draw.ints(axes, 1, 8)])
    draw.check(op, by_rank(op), input=input, output_size=draw.ints(axes, 1, 6))


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "linear", "cubic"])
@drawn(6)
def test_interpolate(mode, data):
    draw = Draw(data)
    axes = 2 if mode == "cubic" else draw.int(1, 3)
    input = draw.array([draw.int(1, 2), draw.choice(1, 5), *draw.ints(axes, 1, 8)])
    scales = draw.maybe([draw.choice(0.4, 0.5, 1.0, 1.1, 1.5, 1.7, 2.0, 2.2) for _ in range(axes)])
    size = draw.ints(axes, 1, 14)
    if scales:
        size = [int(n * scale) for n, scale in zip(input.shape[2:], scales, strict=True)]
        assume(all(size))
    blends = mode in ("linear", "cubic")

    def oracle(input, size, scales, mode, align_corners):
        name = ["", "bi", "tri"][axes - 1] + mode if blends else mode
        target = {"scale_factor": scales} if scales else {"size": size}
        corners = align_corners if blends else None
        return functional.interpolate(input, **target, mode=name, align_corners=corners)

    draw.check(
        "interpolate",
        oracle,
        input=input,
        size=[draw.late(n) for n in size],
        scales=scales,
        mode=mode,
        align_corners=blends and draw.flag(),
    )


@pytest.mark.parametrize("width", [3, 100])
@pytest.mark.parametrize("scale", [1.2, 2.2])
def test_nearest_with_a_scale_that_rounds_to_the_same_or_twice_the_size(scale, width):
    input = torch.arange(5.0 * 4 * width).reshape(1, 5, 4, width)
    expected = functional.interpolate(input, scale_factor=(scale, 1.5))
    args = {"size": expected.shape[2:], "scales": [scale, 1.5], "mode": "nearest"}
    found, last = trait("interpolate"), input.to(memory_format=torch.channels_last)
    assert np.array_equal(found.reference(input.numpy(), **args, align_corners=False), expected)
    assert torch.equal(found.kernel(last, **args, align_corners=False), expected)


@drawn(5)
def test_pad(data):
    draw = Draw(data)
    mode, axes = draw.choice("constant", "reflect", "replicate", "circular"), draw.int(1, 3)
    dtype = draw.choice("float32", "int64", "bool") if mode == "constant" else "float32"
    input = draw.array(draw.shape(axes + 1, axes + 2), dtype)
    room = {"reflect": -1, "circular": 0}.get(mode, 2)
    pad = [draw.int(0, size + room) for size in input.shape[::-1][:axes] for _ in range(2)]
    value = draw.choice(None, 1.0, -3.0) if mode == "constant" else None
    late = [draw.late(n) for n in pad]
    draw.check("pad", functional.pad, input=input, pad=late, mode=mode, value=value)
