"""Rounding a linear layer's input on a grid that is found at run time, in canonical ops."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from modelpress.api import Builder, Graph, Node, Value, is_quantized

SMALLEST_RANGE = 1e-20


def quantized_linears(graph: Graph) -> list[Node]:
    return [node for node in graph.walk() if node.op == "linear" and is_quantized(node)]


def simulate_per_tensor(graph: Graph) -> bool:
    """What DynamicQuantizeLinear does: uint8 over the tensor's range, widened to hold zero."""
    nodes = quantized_linears(graph)
    for node in nodes:
        op, x = _ops_before(node), node["input"]
        whole = {"dims": list(range(x.rank)), "keepdim": False}
        low = op("clamp", op("amin", x, **whole), min=None, max=0.0)
        high = op("clamp", op("amax", x, **whole), min=SMALLEST_RANGE, max=None)
        step = op("div", op("sub", high, low), 255)
        first = op("round", op("div", low, step))
        steps = op("clamp", op("sub", op("round", op("div", x, step)), first), min=0.0, max=255.0)
        node.update(input=op("mul", op("add", steps, first), step))
    return bool(nodes)


def simulate_per_group(graph: Graph) -> bool:
    """What ONNX Runtime does before 4-bit weights: int8 over each group's largest magnitude."""
    nodes = [node for node in quantized_linears(graph) if node["weight"].quantized.bits == 4]
    for node in nodes:
        op, x, weight = _ops_before(node), node["input"], node["weight"]
        groups = weight.quantized.scale[0].size
        rounded, peaks = _round_rows(op, op("reshape", x, shape=[-1, weight.shape[1] // groups]))
        shape = [op("size", x, dim=dim) for dim in range(x.rank)]
        node.update(input=op("reshape", op("mul", rounded, peaks), shape=shape))
    return bool(nodes)


def quantize_per_row(graph: Graph) -> bool:
    """Scale each row to a peak of 1 around the product, so that a fixed quantizer fits them all."""
    nodes = quantized_linears(graph)
    shared: dict[Any, tuple[Value, Value]] = {}
    for node in nodes:
        op, key = _ops_before(node), (node["input"], node.block)
        if key not in shared:
            shared[key] = _round_rows(op, node["input"])
        rounded, peaks = shared[key]
        result = op("mul", op("linear", rounded, weight=node["weight"], bias=None), peaks)
        node.output.replace_uses(
            result if node["bias"] is None else op("add", result, node["bias"])
        )
        node.remove()
    return bool(nodes)


def _round_rows(op: Callable[..., Value], x: Value) -> tuple[Value, Value]:
    peaks = op("amax", op("abs", x), dims=[x.rank - 1], keepdim=True)
    peaks = op("clamp", peaks, min=SMALLEST_RANGE, max=None)
    grid = {"scale": float(np.float32(1 / 127)), "zero_point": 0}
    return op("fake_quantize", op("div", x, peaks), **grid, quant_min=-128, quant_max=127), peaks


def _ops_before(node: Node) -> Callable[..., Value]:
    return functools.partial(_add, Builder.at(node))


def _add(builder: Builder, op: str, x: Value, other: Any = None, /, **args: Any) -> Value:
    if other is not None:
        is_value = isinstance(other, Value)
        args["other"] = other if is_value else builder.graph.constant(np.float32(other))
    return builder.op(op, input=x, **args)
