"""ncnn has no batch axis. If a dynamic batch's samples are independent, they run one by one."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from modelpress.api import Array, Graph, Node, StageError, Value, execute

_SAMPLES = 3
_TOLERANCE = 1e-4
_REARRANGEMENTS = ("size", "permute", "squeeze", "unsqueeze")


class BatchAxis(NamedTuple):
    name: str
    axes: dict[str, int]
    """By value name, the one axis that grows with the batch."""


def separable_batch(graph: Graph) -> BatchAxis | None:
    """The dynamic batch, if running its samples alone gives what running them together does."""
    leading = [value.shape[0] for value in graph.inputs if value.rank > 1]
    name = "batch" if "batch" in graph.dims else next(iter(leading), None)
    if not isinstance(name, str):
        return None
    if any(value.shape.count(name) > 1 for value in graph.inputs):
        return None
    random = np.random.default_rng(0)
    shared = [_random(random, value, graph.dims | {name: 1}) for value in graph.inputs]
    samples = [
        [
            _random(random, value, graph.dims | {name: 1}, spread) if name in value.shape else array
            for value, array in zip(graph.inputs, shared, strict=True)
        ]
        for spread in range(1, _SAMPLES + 1)
    ]
    stacked = [
        np.concatenate(arrays, value.shape.index(name)) if name in value.shape else arrays[0]
        for value, *arrays in zip(graph.inputs, *samples, strict=True)
    ]
    together, alone = _Run(), [_Run() for _ in samples]
    try:
        for run, inputs in zip([together, *alone], [stacked, *samples], strict=True):
            run.outputs = execute(graph, inputs, observe=run.see)
    except StageError:
        return None
    growing = {
        value: [axis for axis, size in enumerate(shape) if size != alone[0].shapes[value][axis]]
        for value, shape in together.shapes.items()
        if value in alone[0].shapes
    }
    if any(_mixes_samples(node, growing) for node in graph.walk()):
        return None
    for index, (value, whole) in enumerate(zip(graph.outputs, together.outputs, strict=True)):
        if not _joins_to([run.outputs[index] for run in alone], growing.get(value, []), whole):
            return None
    return BatchAxis(
        name, {value.name: axes[0] for value, axes in growing.items() if len(axes) == 1}
    )


class _Run:
    def __init__(self) -> None:
        self.shapes: dict[Value, tuple[int, ...]] = {}
        self.outputs: list[Array] = []

    def see(self, value: Value, array: Array) -> None:
        self.shapes[value] = array.shape


def _mixes_samples(node: Node, growing: Mapping[Value, list[int]]) -> bool:
    """Whether an op plainly runs along the batch, even if random inputs would not show it."""
    dims = node.args.get("dims", node.args.get("dim"))
    dims = dims if isinstance(dims, list) else [dims]
    if node.op in _REARRANGEMENTS or not node.inputs:
        return False
    if node.op == "index_select" and growing.get(node["index"]):
        return False  # As in `mask[samples, positions]`, each sample may well look up its own.
    subject = node.inputs[0]
    return any(axis in dims or axis - subject.rank in dims for axis in growing.get(subject, ()))


def _random(
    random: np.random.Generator, value: Value, dims: dict[str, int], spread: int = 1
) -> Array:
    shape = [dims[dim] if isinstance(dim, str) else dim or 0 for dim in value.shape]
    if np.dtype(value.dtype).kind == "f":
        return np.asarray(random.normal(0.2 * spread, spread / 2, shape), value.dtype)
    return np.asarray(random.random(shape) > 0.15 * spread, value.dtype)


def _joins_to(parts: list[Array], axes: list[int], whole: Array) -> bool:
    if len(axes) != 1 or len({part.shape for part in parts}) > 1:
        return False
    got, want = np.concatenate(parts, axes[0]).astype(float), whole.astype(float)
    scale = np.abs(want[np.isfinite(want)]).max(initial=0)
    return got.shape == want.shape and np.allclose(got, want, 0, _TOLERANCE * scale, True)
