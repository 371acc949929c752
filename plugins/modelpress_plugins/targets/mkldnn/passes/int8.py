"""What the int8 kernels can do, which decides where quantizers go."""

from modelpress.api import (
    Graph,
    Grid,
    GridSpec,
    IntegerKernels,
    Node,
    Scheme,
    Value,
    is_quantized,
    quantize_per_row,
)
from modelpress_plugins.targets.mkldnn.passes.chains import find_chains
from modelpress_plugins.targets.mkldnn.passes.low_precision_ops import INT8_OPS, elements_of
from modelpress_plugins.targets.mkldnn.passes.memory_formats import Sizes

UINT8 = GridSpec(symmetric=False)
NEEDS = (
    "float activations, or symmetric weights and uint8 activations that are either dynamic, or "
    "calibrated with rounded results"
)
UNIT_RANGE = (-128 / 127, 1.0)
"""Its uint8 grid has -1, 0 and 1 on it."""


def takes(scheme: Scheme) -> bool:
    if scheme.activations is None:
        return True
    has_kernels = scheme.activations == UINT8 and scheme.weights.symmetric
    return has_kernels and (scheme.rounds_results or scheme.dynamic)


def round_rows(graph: Graph) -> bool:
    """Under a dynamic scheme, give each token its own range."""
    changed = quantize_per_row(graph, Grid.affine(*UNIT_RANGE))
    for node in filter(is_quantized, graph.walk()):
        node["input"].range = UNIT_RANGE
    return changed


def kernels(graph: Graph, sizes: Sizes) -> IntegerKernels:
    """A value is written as uint8 only if all its readers take that: others keep the float value.

    The residual stream of a transformer, which no layer reads directly, is therefore never rounded.
    """
    chains = [c for c in find_chains(graph, "int8", sizes) if c.site.precision == "int8"]
    layers = {chain.layer for chain in chains}
    ends = {node.output: c.last.output for c in chains for node in (c.layer, c.binary) if node}
    residuals = {chain.binary: chain.other for chain in chains if chain.other}

    def operands(node: Node) -> list[Value]:
        if node in residuals:
            return [residuals[node]]
        parts = elements_of(node, INT8_OPS)
        return parts if all(part.sole_user for part in parts) else []

    def result(value: Value) -> Value | None:
        end = ends.get(value, value)
        takes_uint8 = (
            user.block is graph and (user in layers or user.op == "size" or end in operands(user))
            for user in end.users
        )
        return end if end.range and all(takes_uint8) else None

    return IntegerKernels(
        grid=lambda value: Grid.of(value, UINT8),
        result=result,
        operands=operands,
        same_grid=INT8_OPS,
        requantizes=True,
        backward=True,
    )
