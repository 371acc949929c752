"""If, Loop and Scan. What constants decide is unrolled, and the rest becomes blocks."""

from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir
import torch

from modelpress.api import Capture
from modelpress_plugins.importers.onnx.emitter import Emitter, Number, Tensor
from modelpress_plugins.importers.onnx.errors import Unsupported
from modelpress_plugins.importers.onnx.rules.table import rule

Subgraph = Callable[..., list[Any]]


@rule("If")
def branch(g: Emitter, condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> Any:
    def as_tuple(side: Subgraph) -> Callable[[], tuple[Any, ...]]:
        return lambda: tuple(side())  # A list would be taken for a sequence.

    return g.branch(condition.item(), as_tuple(then_branch), as_tuple(else_branch))


@rule("Loop")
def loop(
    g: Emitter,
    count: Any = None,
    condition: Any = None,
    *carried: Any,
    body: Subgraph,
    node: ir.Node,
) -> list[Any]:
    def step(index: Number, variables: list[Any]) -> tuple[Number, list[Any], list[Tensor]]:
        again, *results = body(g.tensor(index), g.tensor(True, torch.bool), *variables)
        return again.item(), results[: len(carried)], results[len(carried) :]

    limit = Capture.ENDLESS if count is None else count.item()
    starts = True if condition is None else condition.item()
    last, collected = g.loop(limit, starts, carried, step, len(node.outputs) - len(carried))
    return [*last, *(g.op("stack", items, 0) for items in collected)]


@rule("Scan")
def scan(
    g: Emitter,
    *inputs: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    node: ir.Node,
    opset: int,
) -> list[Tensor]:
    if opset < 9:
        raise Unsupported("before opset 9 it had a batch axis")
    states, scanned = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
    count, axes = len(node.outputs) - len(states), scan_input_axes or [0] * len(scanned)
    rows = _flipped(scanned, axes, scan_input_directions)

    def step(index: Number, variables: list[Any]) -> tuple[bool, list[Any], list[Tensor]]:
        results = body(*variables, *(x.select(a, index) for x, a in zip(rows, axes, strict=True)))
        return True, results[: len(states)], results[len(states) :]

    last, collected = g.loop(rows[0].shape[axes[0]], True, states, step, count)
    axes = scan_output_axes or [0] * count
    stacked = [g.op("stack", items, axis) for items, axis in zip(collected, axes, strict=True)]
    return [*last, *_flipped(stacked, axes, scan_output_directions)]


def _flipped(tensors: Sequence[Tensor], axes: Sequence[int], flags: Sequence[int]) -> list[Tensor]:
    columns = zip(tensors, axes, flags or [0] * len(tensors), strict=True)
    return [x.flip([axis]) if backward else x for x, axis, backward in columns]
