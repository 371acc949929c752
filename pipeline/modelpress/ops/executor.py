"""Running a graph, on the torch kernels or on the NumPy references."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from modelpress.ir.graph import Graph, Node, Value
from modelpress.ir.types import Array


def execute(
    graph: Graph,
    inputs: Sequence[Array],
    *,
    backend: Literal["torch", "numpy"] = "torch",
    observe: Callable[[Value, Array], Array | None] | None = None,
) -> list[Array]:
    """Run the graph and return its outputs. A value is freed after its last use.

    `observe` sees each graph input and each tensor that a node makes, nested blocks included. If
    it returns an array, the run goes on with that one instead. It must not write to what it sees.
    """
    raise NotImplementedError


def run_node(node: Node, tensors: Mapping[Value, Any]) -> list[Any]:
    """Run one node, blocks and all, on the torch kernels. Constants need not be in `tensors`."""
    raise NotImplementedError
