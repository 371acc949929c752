"""Compensated rounding in running order, so that each layer sees what the rounded ones give it.

All samples wait at the same layer. Memory holds their live tensors, and that layer's covariance.
"""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from modelpress.api import Array, Context, Executor, Graph, GridSpec, QuantizedWeight, Split, Value
from modelpress_plugins.compression.quantize.low_bit.grids import (
    has_float16_scales,
    joined,
    round_rows,
    row_parts,
)
from modelpress_plugins.compression.quantize.low_bit.inputs import WeightedInputs, input_of
from modelpress_plugins.compression.quantize.low_bit.sensitivity import (
    Sensitivity,
    Tensors,
    live_bytes,
)
from modelpress_plugins.compression.quantize.rounding import Feedback, round_with_feedback

MOST_LIVE_BYTES = 500_000_000
"""The samples whose tensors would take more are left behind."""

LEAST_WEIGHT = 1e-4
"""Of a position, over the median one's. Few samples showed that it does not matter."""

Siblings = tuple[Value, ...]
"""The weights of the layers that read one input."""


def round_in_order(
    graph: Graph,
    specs: Mapping[Siblings, GridSpec],
    sensitivity: Mapping[Value, Sensitivity],
    split: Split,
    context: Context,
) -> int:
    """Set `quantized` on these weights, and return how many batches reached the last of them."""
    places = {
        siblings: next(
            i for i, n in enumerate(graph.nodes) if n.op == "linear" and n["weight"] in siblings
        )
        for siblings in specs
    }
    executor = Executor(graph)
    runs: Iterator[_Run] = (_Run(graph, executor.steps(batch.inputs)) for batch in split.batches())
    kept: list[_Run] = []
    for siblings in context.track(sorted(specs, key=places.__getitem__), "rounding", len(specs)):
        spec, node = specs[siblings], graph.nodes[places[siblings]]
        inputs = WeightedInputs(node["weight"].shape[1], spec.group_size or 1)
        by_octave = _relative(sum((sensitivity[w].by_octave for w in siblings), torch.zeros(())))
        kept, room, rounded = [], MOST_LIVE_BYTES, functools.cache(_dequantized)
        for run in runs:
            live = run.advance(places[siblings], rounded)
            inputs.add(input_of(node, live), by_octave)
            kept.append(run)
            if (room := room - live_bytes(live)) < 0:
                break
        runs = iter(kept)
        feedbacks = inputs.feedbacks(max(sensitivity[weight].lookups for weight in siblings))
        for weight in siblings:
            assert weight.data is not None
            weight.quantized = _round(weight.data, spec, inputs.columns, feedbacks)
    return len(kept)


def _relative(by_octave: torch.Tensor) -> torch.Tensor:
    if (usual := by_octave.median()) == 0:
        return torch.ones_like(by_octave)
    return (by_octave / usual).clamp(LEAST_WEIGHT, 1 / LEAST_WEIGHT)


def _round(
    weight: Array, spec: GridSpec, columns: Sequence[slice], feedbacks: Sequence[Feedback]
) -> QuantizedWeight:
    half, parts = has_float16_scales(weight), []
    pivots = torch.cat([feedback.pivots[0] for feedback in feedbacks])
    for rows in row_parts(weight):
        rounded = round_rows(rows, spec, half, pivots if spec.bits < 8 else None)
        for part, feedback in zip(columns, feedbacks, strict=True):
            compensated = round_with_feedback(rows[:, part], _columns(rounded, part), feedback)
            rounded.integers[:, part] = compensated.integers
        parts.append(rounded)
    return joined(parts)


def _columns(weight: QuantizedWeight, part: slice) -> QuantizedWeight:
    if weight.scale.ndim < 2:
        return replace(weight, integers=weight.integers[:, part])
    size = weight.integers.shape[1] // weight.scale.shape[1]
    groups = slice(None), slice(part.start // size, part.stop // size)
    zeros = None if weight.zero_point is None else weight.zero_point[groups]
    return QuantizedWeight(weight.integers[:, part], weight.scale[groups], 0, weight.bits, zeros)


def _dequantized(weight: Value) -> torch.Tensor:
    assert weight.quantized is not None
    return torch.from_numpy(weight.quantized.dequantize())


class _Run:
    """One batch, which waits before a node."""

    def __init__(self, graph: Graph, steps: Iterator[Tensors]) -> None:
        self._nodes, self._steps = graph.nodes, steps
        self._place, self._live = 0, next(steps)

    @torch.no_grad()
    def advance(self, place: int, rounded: Callable[[Value], torch.Tensor]) -> Tensors:
        for node in self._nodes[self._place : place]:
            weight: Any = node["weight"] if node.op == "linear" else None
            if weight is not None and weight.quantized is not None:
                self._live[weight] = rounded(weight)
            next(self._steps)
            self._live.pop(weight, None)
        self._place = place
        return self._live
