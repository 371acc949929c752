"""Where a QDQ model's quantizers go.

Convolutions and linear layers read integers. Between two of them, ops that have integer kernels
keep the data in 8 bits, and anything else runs in float.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from modelpress.api import (
    Builder,
    Graph,
    Grid,
    Node,
    StageError,
    Value,
    check_integer_weights,
    insert_quantizer,
    int8_kernel_objection,
    is_quantized,
    lowering_rules,
)
from modelpress_plugins.targets.onnx.rules.rounding import reads_integers

SAME_GRID = frozenset(
    {"max_pool", "reshape", "permute", "squeeze", "unsqueeze", "slice", "split", "select"}
)
"""Ops that only move or pick integers."""

NEW_GRID = frozenset({"add", "cat", "avg_pool", "adaptive_avg_pool", "mean"})
"""Ops that compute on integers, and round the result anew."""


def affine_grid(value: Value) -> Grid:
    assert value.range is not None
    return Grid.affine(*value.range)


@dataclass(frozen=True)
class Kernels:
    """What a runtime's int8 kernels can do."""

    float_results: bool
    """Whether a convolution can give floats. If not, each one needs a quantizer after it."""
    grid: Callable[[Value], Grid] = affine_grid
    activations: frozenset[str] = frozenset()
    """Those that a convolution applies before it rounds, besides the clipping ones."""
    gates: bool = False
    """Whether integers can be multiplied by a float per channel, as in squeeze-and-excitation."""

    def data(self, node: Node) -> list[Value]:
        """The operands that must be integers for the node to stay in 8 bits; none if it cannot."""
        floats = [value for value in node.inputs if value.dtype == "float32"]
        if node.op == "mul" and self.gates and node.output.rank > 2:
            maps = [value for value in floats if set(value.shape[2:]) != {1}]
            return maps if len(maps) == 1 and all(value.data is None for value in floats) else []
        if node.op == "mean":
            rank = node["input"].rank
            return floats if rank > 3 and sorted(node["dims"]) == list(range(2, rank)) else []
        return floats if node.op in SAME_GRID | NEW_GRID else []

    def rounded(self, value: Value) -> Value:
        """What the kernel that makes a value rounds: that value, or its activation."""
        user, maker = value.sole_user, value.producer
        if user is None or maker is None or user.block is not maker.block:
            return value
        if user.op == "clamp":
            # Every grid holds zero, so it cannot stand in for bounds that leave zero out.
            low, high = user["min"], user["max"]
            fused = low is not None and high is not None and low <= 0 <= high
        else:
            fused = user.op == "relu" or (user.op in self.activations and maker.op == "convolution")
        return user.output if fused else value


def precision_of(graph: Graph, target: str) -> Literal["fp32", "int8", "int4"]:
    """Of the build. It refuses a scheme or integer weights that the target cannot use."""
    if graph.scheme not in (None, "affine", "dynamic", "weights"):
        raise StageError(
            f"{target} cannot use a graph quantized with the scheme '{graph.scheme}'. "
            "Use `from` to name a quantize stage with the default scheme, or a float graph."
        )
    exempt = {*lowering_rules("onnx"), *lowering_rules(target)}
    check_integer_weights(graph, target, functools.partial(_objection, graph.scheme), exempt)
    if graph.scheme is None:
        return "fp32"
    bits = {value.quantized.bits for value in graph.constants() if value.quantized}
    return "int4" if 4 in bits else "int8"


def _objection(scheme: str | None, node: Node) -> str | None:
    """A layer that computes in float widens integers of any form when it is loaded."""
    if scheme == "affine" or reads_integers(node):
        return int8_kernel_objection(node, calibrated=not reads_integers(node), per_tensor=True)
    weight = node["weight"].quantized
    if node.op == "linear" and scheme == "dynamic":
        return int8_kernel_objection(node, calibrated=False, per_tensor=True)
    if node.op == "linear" and weight.bits == 4 and weight.scale.ndim < 2:
        by_row = weight.axis == 0 and weight.scale.shape == weight.integers.shape[:1]
        return None if by_row else "4 bits need a scale for each row, or each group in a row"
    return None


def place_quantizers(graph: Graph, kernels: Kernels) -> bool:
    products = [node for node in graph.nodes if _has_kernel(node)]
    for value, grid in _choose_grids(graph, products, kernels).items():
        _round_for_all(graph, value, grid)
    for node in products:
        value = node["input"]
        if value.producer is None or value.producer.op != "fake_quantize":
            readers = [user for user in value.users if user in products and user["input"] is value]
            insert_quantizer(value, kernels.grid(value), readers)
    return bool(products)


def _choose_grids(graph: Graph, products: list[Node], kernels: Kernels) -> dict[Value, Grid]:
    """The values that exist only in 8 bits."""
    convolved = [kernels.rounded(node.output) for node in products if node.op == "convolution"]
    available, passable = set(convolved), []
    for node in graph.nodes:
        if (data := kernels.data(node)) and available.issuperset(data):
            available.update(map(kernels.rounded, node.outputs))
            passable.append(node)
    # Rounding pays only where an int8 product is then reached without leaving 8 bits.
    wanted = {node["input"] for node in products}
    for node in reversed(passable):
        if wanted.intersection(map(kernels.rounded, node.outputs)):
            wanted.update(kernels.data(node))
    grids = {
        value: kernels.grid(value)
        for value in convolved
        if value.range and (value in wanted or not kernels.float_results)
    }
    for node in passable:
        if all(value in grids for value in kernels.data(node)):
            for value in node.outputs:
                if node.op in SAME_GRID and value in wanted:
                    grids[value] = grids[node["input"]]
                elif (result := kernels.rounded(value)) in wanted and result.range:
                    grids[result] = kernels.grid(result)
    return grids


def _has_kernel(node: Node) -> bool:
    return (
        node.op in ("convolution", "linear")
        and is_quantized(node)
        and node["input"].range is not None
    )


def _round_for_all(graph: Graph, value: Value, grid: Grid) -> None:
    """Unlike `insert_quantizer`, this also reaches the users in nested blocks."""
    assert value.producer is not None
    users = list(value.users)
    following = graph.nodes[graph.nodes.index(value.producer) + 1 :]
    builder = Builder(graph, following[0] if following else None, value.producer.scope)
    rounded = builder.op("fake_quantize", input=value, **grid._asdict())
    rounded.range = value.range
    value.replace_uses(rounded, users)
