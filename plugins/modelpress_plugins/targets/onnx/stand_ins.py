"""Made-up operands on which to try one node, each with torch's answer."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from modelpress.api import Array, Graph, Node, StageError, Value, execute, run_node

UNKNOWN_SIZE = 16
"""For a dimension that only running can tell. Tracing would fix a size of 0 or 1 for good."""

_INTEGERS = ((0, 4), (0, 2), (0, 1), (1, 2))
"""Ranges to draw from. They are narrow, so that indices are valid and some of them are equal."""
_ASCENDING = ("sorted_sequence", "boundaries", "offsets")
_BOXES = ("dets", "rois")


class Trial(NamedTuple):
    operands: list[Array]
    results: list[Array]


def stand_in_shape(graph: Graph, value: Value, growth: int = 0) -> list[int]:
    return [
        dim if isinstance(dim, int) else max(2, graph.dims.get(dim or "", UNKNOWN_SIZE)) + growth
        for dim in value.shape
    ]


def trials_of(node: Node, inputs: Sequence[Value]) -> list[Trial]:
    """Up to three that torch takes: signed numbers, fractions, and other dynamic sizes."""
    assert node.block is not None
    graph, rng, trials = node.block.graph, np.random.default_rng(0), []
    plans = [(True, 0), (False, 0), *([] if all(v.type.is_static for v in inputs) else [(True, 3)])]
    for signed, growth in plans:
        candidates = (
            [_made_up(node, v, stand_in_shape(graph, v, growth), rng, signed, span) for v in inputs]
            for span in _INTEGERS
        )
        trials += _first_taken(node, inputs, candidates)
    return trials or _first_taken(node, inputs, _from_a_run(graph, inputs, rng))


def _first_taken(node: Node, inputs: Sequence[Value], tries: Iterator[list[Array]]) -> list[Trial]:
    import torch

    for operands in tries:
        with contextlib.suppress(StageError):
            results = run_node(node, dict(zip(inputs, map(torch.tensor, operands), strict=True)))
            return [Trial(operands, [result.numpy(force=True) for result in results])]
    return []


def _made_up(
    node: Node, value: Value, shape: list[int], rng: Any, signed: bool, span: tuple[int, int]
) -> Array:
    if value.data is not None:
        return value.data
    if not value.dtype.startswith("float"):
        is_size = value.producer is not None and value.producer.op == "size"
        array = np.array(UNKNOWN_SIZE) if is_size else rng.integers(*span, shape)
        array = array % 2 if value.dtype == "bool" else array
    else:
        array = rng.standard_normal(shape) if signed else rng.random(shape)
    if shape and any(node.args.get(name) is value for name in _ASCENDING):
        array = np.sort(array)
    if len(shape) == 2 and any(node.args.get(name) is value for name in _BOXES):
        array = np.sort(4 * np.abs(array))
        array[:, :-4] = 0  # The image's number, which torchvision does not check.
    return np.asarray(array, value.dtype)


def _from_a_run(graph: Graph, inputs: Sequence[Value], rng: Any) -> Iterator[list[Array]]:
    """Operands that depend on each other, as sizes do, come from running the graph."""
    seen = {value: value.data for value in inputs if value.data is not None}

    def record(value: Value, array: Array) -> None:
        if value in inputs:
            seen[value] = np.array(array)

    def made_up(value: Value) -> Array:
        shape, is_float = graph.captured_shape(value.shape), value.dtype.startswith("float")
        return np.asarray(rng.standard_normal(shape) if is_float else np.ones(shape), value.dtype)

    with contextlib.suppress(StageError):  # It may get as far as the node all the same.
        execute(graph, list(map(made_up, graph.inputs)), observe=record)
    if len(seen) == len(inputs):
        yield [seen[value] for value in inputs]
