"""ncnn has no batch axis. If a dynamic batch's samples never meet, they run one at a time."""

from typing import NamedTuple

import numpy as np

from modelpress.api import Array, Graph, StageError, Value, execute

_SAMPLES = 3
_TOLERANCE = 1e-4
_REARRANGEMENTS = ("size", "permute", "squeeze", "unsqueeze")


class Batch(NamedTuple):
    name: str
    output_axes: list[int]


def separable_batch(graph: Graph) -> Batch | None:
    """The dynamic batch, if running its samples alone gives what running them together does."""
    leading = [value.shape[0] for value in graph.inputs if value.rank > 1]
    name = "batch" if "batch" in graph.dims else next(iter(leading), None)
    if not isinstance(name, str) or _works_along(graph, name):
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
    try:
        together, alone = execute(graph, stacked), [execute(graph, inputs) for inputs in samples]
    except StageError:
        return None
    axes = [_axis(whole, parts) for whole, *parts in zip(together, *alone, strict=True)]
    return None if -1 in axes else Batch(name, axes)


def _works_along(graph: Graph, name: str) -> bool:
    """Whether an op plainly runs along the batch, even if random inputs would not show it."""
    for node in graph.walk():
        subject = node.args.get("input")
        if isinstance(subject, Value) and node.op not in _REARRANGEMENTS:
            dims = node.args.get("dims", [node.args.get("dim")])
            if any(isinstance(dim, int) and subject.shape[dim:][:1] == (name,) for dim in dims):
                return True
    return False


def _random(
    random: np.random.Generator, value: Value, dims: dict[str, int], spread: int = 1
) -> Array:
    shape = [dims[dim] if isinstance(dim, str) else dim or 0 for dim in value.shape]
    if np.dtype(value.dtype).kind == "f":
        return np.asarray(random.normal(0.2 * spread, spread / 2, shape), value.dtype)
    return np.asarray(random.random(shape) > 0.15 * spread, value.dtype)


def _axis(whole: Array, parts: list[Array]) -> int:
    """The axis along which the parts make up the whole, or -1."""
    for axis in range(whole.ndim):
        if all(part.shape[axis] * len(parts) == whole.shape[axis] for part in parts):
            got, want = np.concatenate(parts, axis).astype(float), whole.astype(float)
            scale = np.abs(want[np.isfinite(want)]).max(initial=0)
            if got.shape == want.shape and np.allclose(got, want, 0, _TOLERANCE * scale, True):
                return axis
    return -1
