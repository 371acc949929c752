"""Finding what one captured run hides: state, randomness, and sizes that Python froze."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from modelpress.errors import StageError, describe
from modelpress.ir.graph import Graph, Value
from modelpress.ir.types import Array
from modelpress.ops.dims import dim_of
from modelpress.ops.executor import execute
from modelpress.sources.abstract_model import AbstractModel
from modelpress.sources.output_sets import OutputSets
from modelpress.sources.task_handler import task_of

_ROUNDING = 1e-2
"""Far above what another order of summation causes, even in float16."""
_FARTHEST_BORDER = 32
"""In multiples of the captured size, which bounds the cost of a comparison."""


def dependence(value: Value) -> str | None:
    """`data` or `sizes` if the value depends on that of the inputs."""
    found, seen, pending = None, set(), [(value, True)]
    while pending:
        current, by_content = pending.pop()
        if (current, by_content) in seen or (not by_content and current.type.is_static):
            continue
        seen.add((current, by_content))
        node = current.producer
        if node is None and current.data is None:
            if by_content:
                return "data"
            found = "sizes"
        elif node is not None and node.blocks:
            return "data"
        elif node is not None:
            is_opaque = "::" in node.op and all(v.type.is_static for v in node.inputs)
            for operand in node.inputs:
                decides_size = is_opaque or node.op == "nonzero" or operand.rank == 0
                pending.append((operand, node.op != "size" and (by_content or decides_size)))
    return found


def _sets_of(model: AbstractModel) -> OutputSets | None:
    return None if model.task is None else task_of(model).sets


def _difference(
    model: AbstractModel, actual: Sequence[Array], expected: Sequence[Array]
) -> str | None:
    if len(actual) != len(expected):
        return f"it has {len(actual)} outputs instead of {len(expected)}"
    if sets := _sets_of(model):
        actual, expected = sets.aligned(actual, expected, _ROUNDING)
    for got, want in zip(actual, expected, strict=True):
        # `squeeze()` drops a dynamic axis that happens to be 1, and a graph's ranks are fixed.
        got, want = got.squeeze(), want.squeeze()
        if got.shape != want.shape:
            return f"an output has the shape {list(got.shape)} instead of {list(want.shape)}"
        if want.dtype.kind == "f":
            largest = float(np.abs(want[np.isfinite(want)]).max(initial=0))
            same = np.allclose(got, want, rtol=0, atol=_ROUNDING * largest + 1e-7, equal_nan=True)
        else:  # One rounding can tip an argmax or a threshold.
            same = bool(np.count_nonzero(got != want) <= want.size * _ROUNDING)
        if not same:
            return "an output has other values"
    return None


def check_repeatable(model: AbstractModel) -> None:
    """Refuse a source that answers one input in two ways, as one with state in Python does."""
    inputs = model.random_inputs(seed=1)
    try:
        first = model.run(inputs)
    except Exception:  # noqa: BLE001 - these random inputs do not suit it, which proves nothing
        return
    if difference := _difference(model, model.run(inputs), first):
        raise StageError(
            f"the model is not repeatable: on a second call with the same inputs {difference}. "
            "It keeps state between calls or draws random numbers, and a build does neither. "
            "Make the state or the noise an input."
        )


def _usual_sizes(model: AbstractModel) -> list[dict[str, int]]:
    """Distinct steps tell dimensions apart; multiples suit models that need a divisible size."""
    dims = dict(model.dims)
    return [
        {name: size + step for step, (name, size) in enumerate(dims.items(), start=1)},
        {name: size * 2 for name, size in dims.items()},
        *(dims | {name: size + 1} for name, size in dims.items()),
    ]


def _compare(
    model: AbstractModel, graph: Graph, dims: dict[str, int], suspects: Sequence[str]
) -> bool:
    """Whether the source takes these sizes. Raises if it does and the graph departs from it."""
    inputs = model.random_inputs(seed=1, dims=dims)
    try:
        expected = model.run(inputs)
    except Exception:  # noqa: BLE001 - the user's forward() may refuse a size in any way
        return False
    try:
        difference = _difference(model, execute(graph, inputs), expected)
    except StageError as error:
        difference = describe(error).splitlines()[0].rstrip(".")
    if difference is None:
        return True
    sizes = ", ".join(f"{name}={size}" for name, size in dims.items())
    places = "".join(f"\n  {suspect}" for suspect in suspects)
    # A detector's code loops over lists of images and of boxes, which scripting cannot take.
    scripting = "" if _sets_of(model) else ", use the torchscript stage with `mode: script`"
    raise StageError(
        f"capturing froze a dynamic size: with {sizes} the graph departs from the source "
        f"({difference})."
        + (f" Python read a size as a plain number in:{places}\n" if places else " ")
        + "Keep sizes out of Python's `if`, `range`, `len` and `int`"
        + f"{scripting}, or give the dimension a fixed size."
    )


def check_dynamic_sizes(
    model: AbstractModel,
    graph: Graph,
    borders: Iterable[tuple[str, int]] = (),
    suspects: Sequence[str] = (),
) -> None:
    """Compare the graph with the source at other sizes: one that it accepts, and each border.

    A border is a dimension and a size at which the source's Python may take another path.
    """
    for dims in _usual_sizes(model) if model.dims else ():
        if _compare(model, graph, dims, suspects):
            break
    for name, size in dict.fromkeys(borders):
        if 0 < size <= _FARTHEST_BORDER * model.dims[name] and size != model.dims[name]:
            _compare(model, graph, {**model.dims, name: size}, suspects)


def borders_of(value: Value, dims: Mapping[str, int]) -> list[tuple[str, int]]:
    """For a number computed from named sizes: the next size, and the far side of each limit."""
    node = value.producer
    if node is None or any(operand.rank for operand in node.inputs):
        size = dim_of(value) if node else None
        return [(size, dims[size] + 1)] if isinstance(size, str) else []
    borders = [border for operand in node.inputs for border in borders_of(operand, dims)]
    if node.op in ("eq", "ne", "lt", "le", "gt", "ge"):
        limits = [operand.data for operand in node.inputs if operand.data is not None]
        for limit in (int(limit) for limit in limits if np.isfinite(limit)):
            for name, near in list(borders):
                borders += [(name, limit), (name, limit + (1 if limit >= near - 1 else -1))]
    return list(dict.fromkeys(borders))
