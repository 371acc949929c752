"""Counting multiply-accumulates."""

import contextlib
import functools
from collections.abc import Mapping

import numpy as np

from modelpress.errors import StageError
from modelpress.ir.graph import Block, Graph, Node, Value, map_values
from modelpress.ir.types import Array
from modelpress.ops.dims import dim_of
from modelpress.ops.executor import execute
from modelpress.ops.registry import trait


def count_macs(graph: Graph) -> int:
    """Multiply-accumulates per sample, with dynamic dimensions at their captured sizes."""
    return sum(macs_by_node(graph).values())


def macs_by_node(graph: Graph) -> dict[Node, int]:
    """Each product's count per sample: of an `if` the larger branch, of a loop every pass."""
    first = graph.captured_shape(graph.inputs[0].shape) if graph.inputs else ()
    batch = max(first[0], 1) if len(first) > 1 else 1
    return {node: macs // batch for node, macs in _Counter(graph).block(graph).items()}


class _Counter:
    """Counts from the types, and runs the graph once only if they leave something open."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def block(self, block: Block) -> dict[Node, int]:
        counts: dict[Node, int] = {}
        for node in block.nodes:
            if node.op == "if":
                branches = [self.block(branch) for branch in node.blocks]
                counts |= max(branches, key=lambda branch: sum(branch.values()))
            elif node.op == "loop":
                body = self.block(node.blocks[0])
                passes = self.passes(node) if body else 0
                counts |= {inner: macs * passes for inner, macs in body.items()}
            elif (count := trait(node.op).macs) is not None:
                args = map_values(node.args, self.shape)
                counts[node] = int(count(self.shape(node.outputs[0]), **args))
        return counts

    def passes(self, loop: Node) -> int:
        (body,) = loop.blocks
        limit = None if loop["count"] is None else dim_of(loop["count"])
        conditions = [c for c in (loop["condition"], body.outputs[0]) if isinstance(c, Value)]
        if limit is not None and all(c.data is not None and c.data for c in conditions):
            return max(*self.graph.captured_shape([limit]), 0)
        made = next(v for node in body.nodes for v in node.outputs if not v.type.sequence)
        entries = len(self.seen.get(loop.outputs[0], [()])) if loop.outputs else 1
        return len(self.seen.get(made, [])) // entries

    def shape(self, value: Value) -> tuple[int, ...]:
        if None in value.shape and value in self.seen:
            return self.seen[value][0]
        return self.graph.captured_shape(value.shape)

    @functools.cached_property
    def seen(self) -> Mapping[Value, list[tuple[int, ...]]]:
        """Every shape that each value took in a run on stand-in inputs."""
        seen: dict[Value, list[tuple[int, ...]]] = {}

        def record(value: Value, array: Array) -> None:
            seen.setdefault(value, []).append(array.shape)

        with contextlib.suppress(StageError):  # The model may refuse them part of the way.
            execute(self.graph, list(map(self.stand_in, self.graph.inputs)), observe=record)
        return seen

    def stand_in(self, value: Value) -> Array:
        shape = self.graph.captured_shape(value.shape)
        if np.dtype(value.dtype).kind == "f":
            return np.random.default_rng(0).standard_normal(shape).astype(value.dtype)
        return np.ones(shape, value.dtype)
