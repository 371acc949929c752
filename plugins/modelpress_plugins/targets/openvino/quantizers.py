"""Where OpenVINO's quantizers go, under a static scheme and under a dynamic one."""

import numpy as np

from modelpress.api import (
    Graph,
    Grid,
    IntegerKernels,
    Value,
    insert_quantizer,
    is_quantized,
    place_quantizers,
    quantize_per_row,
    rounded_result,
)
from modelpress_plugins.targets.onnx.placement import SAME_GRID, integer_operands

_UNIT_GRID = Grid(float(np.float32(1 / 127)), 0, -128, 127)


def quantize_activations(graph: Graph) -> bool:
    if graph.scheme is None or graph.scheme.activations is None:
        return False
    kernels = IntegerKernels(
        grid=_grid, result=_result, operands=integer_operands, same_grid=SAME_GRID
    )
    if graph.scheme.static:
        return place_quantizers(graph, kernels)
    return quantize_per_row(graph, _UNIT_GRID)


def quantize_attention(graph: Graph) -> bool:
    """Round queries and keys where their layers write them, so that no further pass is needed."""
    attention = [node for node in graph.nodes if node.op == "scaled_dot_product_attention"]
    pairs = [[_projection(node[name]) for name in ("query", "key")] for node in attention]
    rounded = dict.fromkeys(v for pair in pairs if all(v.range for v in pair) for v in pair)
    for value in rounded:
        insert_quantizer(value, _signed_grid(value), value.users)
    return bool(rounded)


def _projection(heads: Value) -> Value:
    """The same numbers, before they were parted into heads."""
    while heads.producer and heads.producer.op in ("reshape", "permute"):
        heads = heads.producer["input"]
    return heads


def _signed_grid(value: Value) -> Grid:
    assert value.range is not None
    return Grid.symmetric(*value.range)._replace(quant_min=-128)


def _grid(value: Value) -> Grid:
    """A term of a sum is signed: a convolution adds it for free only if it has no zero point."""
    assert value.range is not None
    summed = any(user.op == "add" for user in value.users)
    if value.range[0] >= 0 or not summed or any(map(is_quantized, value.users)):
        return Grid.affine(*value.range)
    return _signed_grid(value)


def _result(value: Value) -> Value | None:
    """Convolutions and sums apply any activation and gains before they round. Others only clip."""
    result = rounded_result(value)
    if result is None or result is value:
        return result
    assert value.producer is not None and result.producer is not None
    fused = value.producer.op in ("convolution", "add") or result.producer.op in ("relu", "clamp")
    return result if fused else None
