"""Multiply-accumulates per sample, against counts worked out on paper."""

import numpy as np
import pytest

from modelpress.api import Block, Builder, Graph, TensorType
from modelpress.ops.macs import count_macs

PLAIN = {"bias": None, "stride": [2, 2], "padding": [1, 1], "dilation": [1, 1], "groups": 2}
PLAIN["output_padding"] = [0, 0]
NO_BIASES = {"bias_ih": None, "bias_hh": None}
CASES = {
    # 6 channels at 4 x 4 positions, each from 2 channels under a 3 x 3 window.
    "grouped": (
        "convolution",
        {"input": ("n", 4, 8, 8), "weight": (6, 2, 3, 3), "transposed": False, **PLAIN},
        6 * 16 * 18,
    ),
    # Each of 4 x 8 x 8 inputs is spread over 3 channels and a 3 x 3 window.
    "transposed": (
        "convolution",
        {"input": ("n", 4, 8, 8), "weight": (4, 3, 3, 3), "transposed": True, **PLAIN},
        256 * 27,
    ),
    "ConvBias": (
        "ConvBias",
        {"data": ("n", 5, 5, 4), "filter": (2, 3, 3, 3, 2), "format": "NHWC", "sparse": "GROUP"},
        6 * 9 * 18,
    ),
    "BackwardData": (
        "ConvolutionBackwardData",
        {"data": ("n", 4, 5, 5), "filter": (4, 3, 2, 2)},
        100 * 12,
    ),
    "linear": ("linear", {"input": ("n", "length", 8), "weight": (3, 8), "bias": None}, 5 * 24),
    "matmul": ("matmul", {"input": ("n", 1, 4, 6), "other": (3, 6, 2)}, 3 * 4 * 6 * 2),
    # 2 heads of 5 x 7 scores: 4 products to make each, and 3 to apply it.
    "attention": (
        "scaled_dot_product_attention",
        {"query": ("n", 2, 5, 4), "key": ("n", 2, 7, 4), "value": ("n", 2, 7, 3)}
        | {"attn_mask": None, "scale": 1.0},
        70 * 7,
    ),
    # 2 directions of 5 steps; 3 gates of 4 units that read 6 inputs and 4 states.
    "gru": (
        "gru",
        {"h0": (2, "n", 4), "input": (5, "n", 6), "weight_ih": (2, 12, 6), "weight_hh": (2, 12, 4)}
        | NO_BIASES,
        10 * 12 * 10,
    ),
    "relu": ("relu", {"input": ("n", 9)}, 0),
}


def start(*shape):
    graph = Graph()
    graph.dims = {"n": 2, "length": 5}
    return graph, Builder(graph), graph.add_input("x", TensorType("float32", shape))


def linear(build, x, outs):
    weight = build.graph.constant(np.ones((outs, x.shape[-1]), np.float32))
    return build.op("linear", input=x, weight=weight, bias=None)


@pytest.mark.parametrize("name", CASES)
def test_one_op(name):
    op, args, expected = CASES[name]
    graph, build, _ = start("n", 1)
    shapes = {key: TensorType("float32", arg) for key, arg in args.items() if type(arg) is tuple}
    graph.outputs = build.ops(op, **args | {k: graph.add_input(k, t) for k, t in shapes.items()})
    assert count_macs(graph) == expected


def test_a_vector_is_one_sample():
    graph, build, x = start(4)
    graph.outputs = [linear(build, x, 3)]
    assert count_macs(graph) == 12


def test_a_size_that_the_types_leave_open_is_found_by_running():
    graph, build, x = start("n", "length", 4)
    graph.outputs = [linear(build, build.op("cat", tensors=[x, x], dim=1), 3)]
    assert count_macs(graph) == 10 * 12


def test_an_if_counts_its_dearer_branch():
    graph, build, x = start(1, 4)
    blocks = [Block(graph), Block(graph)]
    for block, outs in zip(blocks, (2, 5), strict=True):
        block.outputs = [linear(Builder(block), x, outs)]
    condition = {"condition": graph.constant(True)}
    graph.outputs = build.node("if", condition, [TensorType("float32", (1, None))], blocks).outputs
    assert count_macs(graph) == 20


@pytest.mark.parametrize(("stops_early", "passes"), [(False, 5), (True, 3)])
def test_a_loop_counts_every_pass(stops_early, passes):
    graph, build, x = start(1, "length", 4)
    body, true = Block(graph), graph.constant(True)
    index, inner = body.add_input("index", TensorType("int64", ())), Builder(body)
    carried = linear(inner, body.add_input("carried", x.type), 4)
    again = inner.op("lt", input=index, other=graph.constant(np.int64(2))) if stops_early else true
    body.outputs = [again, carried]
    args = {"count": build.op("size", input=x, dim=1), "condition": true, "carried": [x]}
    graph.outputs = build.node("loop", args, [x.type], [body]).outputs
    assert count_macs(graph) == passes * 5 * 16
