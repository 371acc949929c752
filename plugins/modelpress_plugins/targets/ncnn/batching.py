"""ncnn has no batch axis. If a dynamic batch's samples are independent, they run one by one."""

from collections.abc import Mapping

import numpy as np

from modelpress.api import Array, Graph, Node, StageError, Value, execute

_SAMPLES = 3
_TOLERANCE = 1e-4
_KEEP_SAMPLES_APART = ("size", "permute", "squeeze", "unsqueeze")


def batch_dimension(graph: Graph) -> str | None:
    """The dynamic dimension that seems to count samples."""
    leading = [value.shape[0] for value in graph.inputs if value.rank > 1]
    name = "batch" if "batch" in graph.dims else next(iter(leading), None)
    return name if isinstance(name, str) else None


def batch_axes(graph: Graph, name: str) -> dict[str, int]:
    """By value name, the one axis that grows with the dimension `name`.

    Empty unless running the samples alone gives what running them together does.
    """
    if any(value.shape.count(name) > 1 for value in graph.inputs):
        return {}
    random = np.random.default_rng(0)
    dims = graph.dims | {name: 1}
    shared = [_random(random, value, dims, 1) for value in graph.inputs]
    samples = [
        [
            _random(random, value, dims, spread) if name in value.shape else array
            for value, array in zip(graph.inputs, shared, strict=True)
        ]
        for spread in range(1, _SAMPLES + 1)
    ]
    stacked = [
        np.concatenate(arrays, value.shape.index(name)) if name in value.shape else arrays[0]
        for value, *arrays in zip(graph.inputs, *samples, strict=True)
    ]
    try:
        (together, shapes), *alone = (_run(graph, inputs) for inputs in [stacked, *samples])
    except StageError:
        return {}
    outputs, (sample_shapes, *_) = zip(*alone, strict=True)
    growing = {
        value: [axis for axis, size in enumerate(shape) if size != sample_shapes[value][axis]]
        for value, shape in shapes.items()
        if value in sample_shapes
    }
    if any(_mixes_samples(node, growing) for node in graph.walk()):
        return {}
    for value, whole, *parts in zip(graph.outputs, together, *outputs, strict=True):
        if not _joins_to(parts, growing.get(value, []), whole):
            return {}
    return {value.name: axes[0] for value, axes in growing.items() if len(axes) == 1}


def _run(graph: Graph, inputs: list[Array]) -> tuple[list[Array], dict[Value, tuple[int, ...]]]:
    """The outputs, and the shape of every value."""
    shapes: dict[Value, tuple[int, ...]] = {}
    outputs = execute(graph, inputs, observe=lambda v, array: shapes.update({v: array.shape}))
    return outputs, shapes


def _mixes_samples(node: Node, growing: Mapping[Value, list[int]]) -> bool:
    """Whether an op plainly runs along the batch, even if random inputs would not show it."""
    dims = node.args.get("dims", node.args.get("dim"))
    dims = dims if isinstance(dims, list) else [dims]
    if node.op in _KEEP_SAMPLES_APART or not node.inputs:
        return False
    if node.op == "index_select" and growing.get(node["index"]):
        return False  # As in `mask[samples, positions]`, each sample may well look up its own.
    subject = node.inputs[0]
    return any(axis in dims or axis - subject.rank in dims for axis in growing.get(subject, ()))


def _random(random: np.random.Generator, value: Value, dims: dict[str, int], spread: int) -> Array:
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
