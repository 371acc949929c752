"""How far right results may lie apart in a model that rounds or ranks its own activations.

A sum that differs in its last bit can round to the next step, and later layers spread that.
"""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from modelpress.api import Array, Builder, Graph, Node, Value, execute
from modelpress_plugins.measuring.validate.distances import Outputs, max_error
from modelpress_plugins.measuring.validate.reference_runs import ReferenceRun

_ALLOWANCE = 2.0
"""Two results may each be as far from the unrounded one, on either side of it."""

_NEAR, _TIPPINGS = 1e-4, 8


def rounding_slack(graph: Graph, results: Mapping[ReferenceRun, Outputs]) -> float:
    """What to add to the tolerance: 0, unless the model has quantizers or computes in float16."""
    if not any(node.op == "fake_quantize" or _is_half(node) for node in graph.walk()):
        return 0.0
    unrounded = graph.copy()
    _remove_quantizers(unrounded)
    _widen(unrounded)
    errors = [
        max_error(got, want)
        for trial, outputs in results.items()
        if trial.typical
        for got, want in zip(execute(unrounded, [*map(_wide, trial.inputs)]), outputs, strict=True)
        if want.dtype.kind == "f"
    ]
    return _ALLOWANCE * max((error for error in errors if error < 1), default=0.0)


def with_ties_tipped(graph: Graph, inputs: Sequence[Array]) -> Iterator[Outputs]:
    """Other right results: those where a top-k of floats orders nearly equal ones differently."""
    ranked = {node["input"] for node in graph.walk() if node.op == "topk"}
    ranked = {value for value in ranked if value.dtype == "float32"}
    rng = np.random.default_rng(0)

    def tip(value: Value, array: Array) -> Array | None:
        if value not in ranked:
            return None
        return array * rng.uniform(1 - _NEAR, 1 + _NEAR, array.shape).astype(array.dtype)

    # Only in a graph that compression made: a source's own ties have a promised order.
    for _ in range(_TIPPINGS if ranked and graph.lossy else 0):
        yield execute(graph, inputs, observe=tip)


def _is_half(node: Node) -> bool:
    return any(value.dtype == "float16" for value in node.outputs)


def _remove_quantizers(graph: Graph) -> None:
    for node in [node for node in graph.walk() if node.op == "fake_quantize"]:
        low, high = (
            (node[end] - node["zero_point"]) * node["scale"] for end in ("quant_min", "quant_max")
        )
        node.output.replace_uses(
            Builder.at(node).op("clamp", input=node["input"], min=low, max=high)
        )
        node.remove()


def _widen(graph: Graph) -> None:
    """Make it compute in float32 wherever it does in float16."""
    for node in graph.walk():
        if node.args.get("dtype") == "float16":
            node.update(dtype="float32")
        for value in (*node.inputs, *node.outputs):
            if value.dtype == "float16":
                value.type = dataclasses.replace(value.type, dtype="float32")
                value.data = None if value.data is None else _wide(value.data)


def _wide(array: Array) -> Array:
    return array.astype("float32") if array.dtype == "float16" else array
