"""Quantizers. Each is written as a pair of operators, which `int8.py` then joins to the layers."""

from typing import Any

from modelpress.api import Graph, Grid, Node
from modelpress_plugins.targets.litert.network import Network
from modelpress_plugins.targets.litert.operators import Operand, Operator, Quantization
from modelpress_plugins.targets.litert.tensors import Tensor, before_reshapes


def between_quantizers(node: Node) -> bool:
    """Whether the node's input and its one result both exist only as integers."""
    ends = (node["input"].producer, node.output.sole_user)
    return all(end is not None and end.op == "fake_quantize" for end in ends)


def rounded(x: Tensor, grid: Grid) -> Tensor:
    """The grid must have 256 integers. They are shifted to int8's."""
    net, quantization = x.net, Quantization((grid.scale,), grid.zero_point - grid.quant_min - 128)

    def apply(source: Operand) -> Operand:
        integers = Operand(net.name("QUANTIZE"), "int8", source.shape, quantization=quantization)
        net.operators.append(Operator("QUANTIZE", [source], [integers], net.node))
        return net.op("DEQUANTIZE", [integers], source.shape, "float32")

    return before_reshapes(x, apply)


def _fake_quantize(net: Network, input: Tensor, **fields: Any) -> Tensor:
    grid, graph = Grid(**fields), net.node.block
    is_int8 = isinstance(graph, Graph) and graph.scheme and grid.quant_max - grid.quant_min <= 255
    ends = grid.quant_min - grid.zero_point, grid.quant_max - grid.zero_point
    if is_int8 and ends[0] <= 0 <= ends[1]:
        whole = grid._replace(quant_max=grid.quant_min + 255)
        x = rounded(input, whole)
        # A narrower grid is clipped after rounding, so that the layer before it writes integers.
        return x if whole == grid else rounded(x.clip(None, ends[1] * grid.scale), whole)
    return (input / grid.scale).clip(*ends).through("ROUND") * grid.scale


RULES: dict[str, Any] = {"fake_quantize": _fake_quantize}
