"""Following the coordinates from `nonzero` into the one index that advanced indexing makes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from modelpress.ir.graph import Node, Value

Size: TypeAlias = int | Value


class Term(NamedTuple):
    """A coordinate times a stride."""

    axis: int
    size: Size | None = None
    """That of the indexed axis, by which the coordinate was wrapped."""
    stride: tuple[Size, ...] = ()
    """Its factors."""


Coordinates: TypeAlias = tuple[Term, ...]
"""A sum of terms."""


def split_columns(node: Node, columns: Mapping[Value, Sequence[int]]) -> dict[Value, Sequence[int]]:
    """`columns` has the results of `nonzero` and their parts, with the mask's axis per column."""
    if node.op != "split" or node["input"] not in columns or node["dim"] != 1:
        return {}
    if any(size != 1 for size in node["sizes"]):
        return {}
    return {part: [axis] for part, axis in zip(node.outputs, columns[node["input"]], strict=True)}


def follow_coordinates(
    node: Node, columns: Mapping[Value, Sequence[int]], known: Mapping[Value, Coordinates]
) -> dict[Value, Coordinates]:
    """The node's result, if it is such a sum."""
    if node.op in ("select", "squeeze", "reshape") and (axes := columns.get(node["input"])):
        if node.op == "select" and node["dim"] == 1 and isinstance(node["index"], int):
            return {node.output: (Term(axes[node["index"]]),)}
        drops_axis = node.args.get("dim") == 1 or node.args.get("shape") == [-1]
        return {node.output: (Term(axes[0]),)} if drops_axis and len(axes) == 1 else {}
    if node.op not in ("add", "mul", "remainder") or node["input"] not in known:
        return {}
    terms, other = known[node["input"]], node["other"]
    if node.op == "add":
        return {node.output: terms + known[other]} if other in known else {}
    if len(terms) > 1 or other.rank:
        return {}
    size = other if other.data is None else int(other.data)
    if node.op == "mul":
        return {node.output: (terms[0]._replace(stride=(*terms[0].stride, size)),)}
    return {node.output: (Term(terms[0].axis, size),)} if terms[0] == Term(terms[0].axis) else {}


def grid_of(index: Coordinates | None, rank: int) -> list[Size] | None:
    """The sizes of the axes in which the index numbers places row by row.

    Empty for a lone coordinate, which is its own index.
    """
    if index is None or [term.axis for term in index] != list(range(rank)):
        return None
    if rank == 1:
        return [] if index == (Term(0),) else None
    sizes = [term.size for term in index if term.size is not None]
    strides = [_product(sizes[axis + 1 :]) for axis in range(rank)]
    fits = len(sizes) == rank and strides == [_product(term.stride) for term in index]
    return sizes if fits else None


def _product(factors: Sequence[Size]) -> tuple[int, Counter[Value]]:
    """A spelling that equal products share."""
    number, unknown, pending = 1, Counter[Value](), list(factors)
    while pending:
        factor = pending.pop()
        if isinstance(factor, int):
            number *= factor
        elif factor.data is not None:
            number *= int(factor.data)
        elif factor.producer and factor.producer.op == "mul":
            pending += factor.producer.inputs
        else:
            unknown[factor] += 1
    return number, unknown
