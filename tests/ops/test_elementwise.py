"""Activations, unary and binary ops, and simulated precision."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from tests.ops.drawing import FLOATS, NUMBERS, Draw, drawn

EDGES = [0.0, -0.0, 0.5, -1.5, 2.5, 3.0, -3.0, 30.0, -30.0, 200.0, -200.0]
SETTINGS = {
    "gelu": {"approximate": ("none", "tanh")},
    "leaky_relu": {"negative_slope": (0.01, 1.5, -0.2)},
    "elu": {"alpha": (1.0, 0.3)},
    "softplus": {"beta": (1.0, 2.5), "threshold": (20.0, 1.0)},
}
ACTIVATIONS = ["relu", "sigmoid", "tanh", "silu", "mish", "hardswish", "hardsigmoid", *SETTINGS]
UNARY = [
    *("abs", "neg", "sign", "exp", "log", "sqrt", "rsqrt", "reciprocal", "erf", "sin", "cos"),
    *("floor", "ceil", "round", "trunc", "isnan", "isinf", "logical_not"),
]
BINARY = {
    **dict.fromkeys(["add", "mul", "maximum", "minimum"], (*NUMBERS, "bool")),
    **dict.fromkeys(["eq", "ne", "lt", "le", "gt", "ge"], (*NUMBERS, "bool")),
    **dict.fromkeys(["sub", "remainder", "fmod", "pow"], NUMBERS),
    **dict.fromkeys(["logical_and", "logical_or", "logical_xor"], ("bool",)),
    "floor_divide": ("float32", "float64", "int64", "int32", "uint8"),
    "div": FLOATS,
}


def operand(draw, dtype, edges=EDGES):
    if dtype in FLOATS and draw.flag():
        return np.array(draw.choice(*edges), dtype)
    return draw.array(draw.shape(), dtype, spread=3)


@pytest.mark.parametrize("op", ACTIVATIONS)
@drawn()
def test_activation(op, data):
    draw = Draw(data)
    settings = {name: draw.choice(*options) for name, options in SETTINGS.get(op, {}).items()}
    draw.check(op, getattr(functional, op), input=operand(draw, draw.choice(*FLOATS)), **settings)


@pytest.mark.parametrize("op", UNARY)
@drawn()
def test_unary(op, data):
    draw = Draw(data)
    input = operand(draw, draw.choice(*FLOATS, "int64"), [*EDGES, np.inf, -np.inf, np.nan])
    draw.check(op, getattr(torch, op), input=input)


@pytest.mark.parametrize("op", BINARY)
@drawn()
def test_binary(op, data):
    draw = Draw(data)
    dtype, shape = draw.choice(*BINARY[op]), draw.shape()
    input, other = (draw.array(draw.broadcastable(shape), dtype, spread=2) for _ in range(2))
    if op in ("floor_divide", "remainder", "fmod"):
        other[other == 0] = 3

    def oracle(input, other):
        if op == "floor_divide":  # It has no derivative.
            input, other = input.detach(), other.detach()
        return getattr(torch, op)(input, other)

    draw.check(op, oracle, input=input, other=other)


@drawn(2)
def test_where(data):
    draw = Draw(data)
    dtype, shape = draw.choice(*NUMBERS, "bool"), draw.shape()
    condition, input, other = (
        draw.array(draw.broadcastable(shape), kind) for kind in ("bool", dtype, dtype)
    )
    draw.check("where", torch.where, condition=condition, input=input, other=other)


@drawn(3)
def test_clamp(data):
    draw = Draw(data)
    low = draw.choice(None, -1, 0.5, 7)
    high = draw.choice(6, 2.5, *([] if low is None else [None]))
    input = operand(draw, draw.choice(*FLOATS, "int64"))
    draw.check("clamp", torch.clamp, input=input, min=low, max=high)


@drawn()
def test_prelu(data):
    draw = Draw(data)
    input = draw.array(draw.shape(1))
    slopes = draw.choice(1, input.shape[1]) if input.ndim > 1 else 1
    draw.check("prelu", functional.prelu, input=input, weight=draw.array([slopes]))


@pytest.mark.parametrize("op", ["softmax", "log_softmax"])
@drawn(2)
def test_softmax(op, data):
    draw = Draw(data)
    input = draw.array(draw.shape(), draw.choice(*FLOATS), spread=draw.choice(1, 100))
    draw.check(op, getattr(torch, op), input=input, dim=draw.int(0, max(input.ndim - 1, 0)))


@drawn(2)
def test_fake_quantize(data):
    draw = Draw(data)
    low, high = draw.choice((0, 255), (-127, 127))
    # Half steps of a power of two are exact, so half of these are true ties.
    input = draw.between(draw.shape(), -700, 700, "float32")
    input /= 8

    def oracle(input, **grid):
        return torch.fake_quantize_per_tensor_affine(input.detach(), **grid)

    grid = {"scale": 0.25, "zero_point": draw.int(low, high), "quant_min": low, "quant_max": high}
    draw.check("fake_quantize", oracle, input=input, **grid)


@drawn(2)
def test_round_to(data):
    draw = Draw(data)
    dtypes = {"bf16": torch.bfloat16, "fp16": torch.float16}
    ties = [1 + 2**-8, 1 + 3 * 2**-8, -1 - 2**-11, 7e4, 3.4e38, np.inf, np.nan]
    draw.check(
        "round_to",
        lambda input, precision: input.detach().to(dtypes[precision]).float(),
        input=operand(draw, "float32", ties),
        precision=draw.choice(*dtypes),
        tolerance=1e-12,
    )
