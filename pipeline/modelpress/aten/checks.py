"""Finding what one captured run hides: state, randomness, and sizes that Python froze."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from modelpress.errors import StageError, describe
from modelpress.ir.graph import Graph, Value
from modelpress.ir.types import Array
from modelpress.ops.executor import execute
from modelpress.sources.model import Model

_ROUNDING = 1e-2
"""Far above what another order of summation causes, even in float16."""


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
            for operand in node.inputs:
                decides_size = node.op == "nonzero" or operand.rank == 0
                if "::" in node.op and all(v.type.is_static for v in node.inputs):
                    decides_size = True
                pending.append((operand, node.op != "size" and (by_content or decides_size)))
    return found


def _difference(actual: Sequence[Array], expected: Sequence[Array]) -> str | None:
    if len(actual) != len(expected):
        return f"it has {len(actual)} outputs instead of {len(expected)}"
    for got, want in zip(actual, expected, strict=True):
        if got.shape != want.shape:
            return f"an output has the shape {list(got.shape)} instead of {list(want.shape)}"
        if want.dtype.kind != "f":
            # One rounding can tip an argmax or a threshold.
            if np.count_nonzero(got != want) > want.size * _ROUNDING:
                return "an output has other values"
            continue
        largest = float(np.abs(want[np.isfinite(want)]).max(initial=0))
        if not np.allclose(got, want, rtol=0, atol=_ROUNDING * largest + 1e-7, equal_nan=True):
            return "an output has other values"
    return None


def check_repeatable(model: Model) -> None:
    """Refuse a source that answers one input in two ways, as one with state in Python does."""
    inputs = model.random_inputs(seed=1)
    try:
        first = model.run(inputs)
    except Exception:  # noqa: BLE001 - these random inputs do not suit it, which proves nothing
        return
    if difference := _difference(model.run(inputs), first):
        raise StageError(
            f"the model is not repeatable: on a second call with the same inputs {difference}. "
            "It keeps state between calls or draws random numbers, and a build does neither. "
            "Make the state or the noise an input."
        )


def _other_sizes(model: Model) -> Iterator[dict[str, int]]:
    """Distinct steps tell dimensions apart; multiples suit models that need a divisible size."""
    dims = dict(model.dims)
    yield {name: size + step for step, (name, size) in enumerate(dims.items(), start=1)}
    yield {name: size * 2 for name, size in dims.items()}
    for name, size in dims.items():
        yield dims | {name: size + 1}
        yield dims | {name: max(size - 1, 1)}


def check_dynamic_sizes(model: Model, graph: Graph, suspects: Sequence[Any] = ()) -> None:
    """Compare the graph with the source at the first other sizes that the source accepts."""
    for dims in _other_sizes(model) if model.dims else ():
        inputs = model.random_inputs(seed=1, dims=dims)
        try:
            expected = model.run(inputs)
        except Exception:  # noqa: BLE001 - the user's forward() may refuse a size in any way
            continue
        try:
            difference = _difference(execute(graph, inputs), expected)
        except StageError as error:
            difference = describe(error).splitlines()[0].rstrip(".")
        if difference is None:
            return
        sizes = ", ".join(f"{name}={size}" for name, size in dims.items())
        places = "".join(f"\n  {suspect}" for suspect in suspects)
        raise StageError(
            f"capturing froze a dynamic size: with {sizes} the graph departs from the source "
            f"({difference})."
            + (f" Python read a size as a plain number in:{places}\n" if places else " ")
            + "Keep sizes out of Python's `if`, `range`, `len` and `int`, use the torchscript "
            "stage with `mode: script`, or give the dimension a fixed size."
        )
