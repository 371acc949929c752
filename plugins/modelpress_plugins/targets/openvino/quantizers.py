"""Where OpenVINO's quantizers go, under a static scheme and under a dynamic one."""

from functools import partial

import numpy as np

from modelpress.api import (
    Block,
    Builder,
    Graph,
    Grid,
    IntegerKernels,
    Node,
    Value,
    is_quantized,
    place_quantizers,
)
from modelpress_plugins.targets.onnx.placement import SAME_GRID, integer_operands, integer_result

_ACTIVATIONS = frozenset({"hardswish", "silu", "leaky_relu", "gelu", "mish"})
_SMALLEST_PEAK = 1e-20
_UNIT_GRID = Grid(float(np.float32(1 / 127)), 0, -128, 127)


def quantize_activations(graph: Graph) -> bool:
    if graph.scheme is None or graph.scheme.activations is None:
        return False
    result = partial(integer_result, activations=_ACTIVATIONS)
    kernels = IntegerKernels(grid=_grid, result=result, operands=_operands, same_grid=SAME_GRID)
    return place_quantizers(graph, kernels) if graph.scheme.static else _quantize_per_row(graph)


def _grid(value: Value) -> Grid:
    """A term of a sum is signed: a convolution adds it for free only if it has no zero point."""
    assert value.range is not None
    summed = any(user.op == "add" for user in value.users)
    if value.range[0] >= 0 or not summed or any(map(is_quantized, value.users)):
        return Grid.affine(*value.range)
    return Grid.symmetric(*value.range)._replace(quant_min=-128)


def _operands(node: Node) -> list[Value]:
    """Integers can also be multiplied by a float per channel, as in squeeze-and-excitation."""
    if node.op != "mul" or node.output.rank <= 2:
        return integer_operands(node)
    floats = [value for value in node.inputs if value.dtype == "float32"]
    maps = [value for value in floats if set(value.shape[2:]) != {1}]
    return maps if len(maps) == 1 and all(value.data is None for value in floats) else []


def _quantize_per_row(graph: Graph) -> bool:
    """Scale each row to a peak of 1 around the product, so that a fixed quantizer fits them all."""
    layers = [node for node in graph.walk() if node.op == "linear" and is_quantized(node)]
    shared: dict[tuple[Value, Block | None], tuple[Value, Value]] = {}
    for node in layers:
        op, x = Builder.at(node).op, node["input"]
        if (x, node.block) not in shared:
            peaks = op("amax", input=op("abs", input=x), dims=[x.rank - 1], keepdim=True)
            peaks = op("clamp", input=peaks, min=_SMALLEST_PEAK, max=None)
            unit = op("div", input=x, other=peaks)
            shared[x, node.block] = op("fake_quantize", input=unit, **_UNIT_GRID._asdict()), peaks
        rounded, peaks = shared[x, node.block]
        product = op("linear", input=rounded, weight=node["weight"], bias=None)
        result = op("mul", input=product, other=peaks)
        if node["bias"] is not None:
            result = op("add", input=result, other=node["bias"])
        node.output.replace_uses(result)
        node.remove()
    return bool(layers)
