"""Where a QDQ model's quantizers go.

Convolutions and linear layers read integers. Between two of them, ops that have integer kernels
keep the data in 8 bits, and anything else runs in float.
"""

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
    insert_quantizer,
    is_quantized,
)

SAME_GRID = frozenset(
    {"max_pool", "reshape", "permute", "squeeze", "unsqueeze", "slice", "split", "select"}
)
"""Ops that only move or pick integers."""

NEW_GRID = frozenset({"add", "cat", "avg_pool", "adaptive_avg_pool", "mean"})
"""Ops that compute on integers, and round the result anew."""

CLIPPING = frozenset({"relu", "clamp"})
"""Ops whose work a quantizer does by saturating."""


def affine_grid(value: Value) -> Grid:
    assert value.range is not None
    return Grid.affine(*value.range)


@dataclass(frozen=True)
class Kernels:
    """What a runtime's int8 kernels can do."""

    float_results: bool
    """Whether a convolution can give floats. If not, each one needs a quantizer after it."""
    grid: Callable[[Value], Grid] = affine_grid


def precision_of(graph: Graph, target: str) -> Literal["fp32", "int8", "int4"]:
    if graph.scheme not in (None, "affine", "dynamic", "weights"):
        raise StageError(
            f"{target} cannot use a graph quantized with the scheme '{graph.scheme}'. "
            "Use `from` to name a quantize stage with the default scheme, or a float graph."
        )
    if graph.scheme is None:
        return "fp32"
    bits = {value.quantized.bits for value in graph.constants() if value.quantized}
    return "int4" if 4 in bits else "int8"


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
    wanted = _leading_to(graph, products)
    convolved = {node.output for node in products if node.op == "convolution"}
    grids: dict[Value, Grid] = {}
    for node in graph.nodes:
        if convolved.intersection(node.outputs):
            result = _after_clipping(node.output)
            if result.range and (result in wanted or not kernels.float_results):
                grids[result] = kernels.grid(result)
        elif _can_stay_int8(node) and all(value in grids for value in _data(node)):
            for value in node.outputs:
                if node.op in SAME_GRID and value in wanted:
                    grids[value] = grids[node["input"]]
                elif (result := _after_clipping(value)) in wanted and result.range:
                    grids[result] = kernels.grid(result)
    return grids


def _has_kernel(node: Node) -> bool:
    return (
        node.op in ("convolution", "linear")
        and is_quantized(node)
        and node["input"].range is not None
    )


def _data(node: Node) -> list[Value]:
    return [value for value in node.inputs if value.dtype == "float32"]


def _can_stay_int8(node: Node) -> bool:
    if node.op == "mean":
        rank = node["input"].rank
        return rank > 3 and sorted(node["dims"]) == list(range(2, rank))
    return node.op in SAME_GRID | NEW_GRID and bool(_data(node))


def _leading_to(graph: Graph, products: list[Node]) -> set[Value]:
    """The values from which an int8 product is reached without leaving 8 bits."""
    available = {node.output for node in products if node.op == "convolution"}
    passable = []
    for node in graph.nodes:
        absorbed = node.op in CLIPPING and _after_clipping(node["input"]) is node.output
        if (absorbed or _can_stay_int8(node)) and available.issuperset(_data(node)):
            available.update(node.outputs)
            passable.append(node)
    wanted = {node["input"] for node in products}
    for node in reversed(passable):
        if wanted.intersection(node.outputs):
            wanted.update(_data(node))
    return wanted


def _after_clipping(value: Value) -> Value:
    user = value.sole_user
    if user is None or user.op not in CLIPPING or value.producer is None:
        return value
    low, high = user.args.get("min", 0), user.args.get("max")
    # Every grid holds zero, so it cannot stand in for bounds that leave zero out.
    absorbed = user.op == "relu" or (low is not None and high is not None and low <= 0 <= high)
    return user.output if absorbed and user.block is value.producer.block else value


def _round_for_all(graph: Graph, value: Value, grid: Grid) -> None:
    """Unlike `insert_quantizer`, this also reaches the users in nested blocks."""
    assert value.producer is not None
    users = list(value.users)
    following = graph.nodes[graph.nodes.index(value.producer) + 1 :]
    builder = Builder(graph, following[0] if following else None, value.producer.scope)
    rounded = builder.op("fake_quantize", input=value, **grid._asdict())
    rounded.range = value.range
    value.replace_uses(rounded, users)
