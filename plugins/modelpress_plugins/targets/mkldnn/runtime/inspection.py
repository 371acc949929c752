"""Looking into a running build: its intermediate values, and each layer's time."""

import contextlib
import statistics
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from modelpress.api import Array, Block, BuildInfo, Grid, Node, StageError, Value
from modelpress_plugins.targets.mkldnn.dialect import REORDER, RUN, WIDENING
from modelpress_plugins.targets.mkldnn.runtime.binding import Binder, BoundKernel
from modelpress_plugins.targets.mkldnn.runtime.codegen import GeneratedFunction, as_list
from modelpress_plugins.targets.mkldnn.runtime.conversions import dequantizer
from modelpress_plugins.targets.mkldnn.runtime.kernel_spec import Post, as_tensor
from modelpress_plugins.targets.mkldnn.runtime.loading import inference_settings, read_graph

PROFILE_SECONDS = 1.0
PROFILE_CALLS = range(3, 30)


def probe(folder: Path, info: BuildInfo, inputs: Sequence[Array]) -> dict[str, Array]:
    """A fused layer also runs without its post-ops, so that its faults are told from theirs."""
    graph, binder = read_graph(folder, info), Binder(info.precision)
    repeated = _in_loops(graph)
    seen: dict[str, Array] = {}

    def watched(node: Node) -> BoundKernel:
        call = binder(node)
        if node in repeated or node.op in (*WIDENING, REORDER):
            return call
        hidden = node.op == RUN and node["layer_output"] != node.output.name
        bare = binder.run(node, Post()).function if hidden else None

        def function(*operands: Any, **named: Any) -> Any:
            if bare is not None:
                seen[node["layer_output"]] = _simulated(bare(operands[0]), None)
            result = call.function(*operands, **named)
            for value, tensor in zip(node.outputs, as_list(result), strict=False):
                if not value.type.sequence:
                    seen[value.name] = _simulated(tensor, value)
            return result

        return call._replace(function=function, step=None)

    # Where a wrong size makes a later layer fail, the values until then show the cause.
    with inference_settings(None), contextlib.suppress(StageError):
        GeneratedFunction(graph, watched)(*map(as_tensor, inputs))
    return seen


def _in_loops(block: Block) -> set[Node]:
    loops = [node for node in block.walk() if node.op == "loop"]
    return {inner for loop in loops for inner in loop.blocks[0].walk()}


def _simulated(tensor: torch.Tensor, value: Value | None) -> Array:
    """A copy, which later sums in place cannot change, in the dtype that the simulation has."""
    if value is not None and value.dtype == "uint8" and value.range is not None:
        tensor = dequantizer(*Grid.affine(*value.range)[:2])(tensor)
    elif tensor.dtype == torch.bfloat16:
        tensor = tensor.float()
    return tensor.clone(memory_format=torch.contiguous_format).numpy()


def profile(
    folder: Path, info: BuildInfo, inputs: Sequence[Array], threads: int | None
) -> dict[str, float]:
    """Median milliseconds. Post-ops count towards the layer that they are fused with."""
    binder = Binder(info.precision)
    calls: list[Counter[str]] = []

    def timed(node: Node) -> BoundKernel:
        call, layer = binder(node), node.layer

        def function(*operands: Any, **named: Any) -> Any:
            start = time.perf_counter_ns()
            result = call.function(*operands, **named)
            calls[-1][layer] += time.perf_counter_ns() - start
            return result

        return call._replace(function=function, step=None)

    with inference_settings(threads):
        program = GeneratedFunction(read_graph(folder, info), timed)
        deadline = time.perf_counter() + PROFILE_SECONDS
        while len(calls) < PROFILE_CALLS.start or (
            len(calls) < PROFILE_CALLS.stop and time.perf_counter() < deadline
        ):
            calls.append(Counter())
            program(*map(as_tensor, inputs))
    # The first call compiles the kernels.
    return {layer: statistics.median(c[layer] for c in calls[1:]) / 1e6 for layer in calls[-1]}
