"""How far one result is from another. NaN, infinity or another shape is infinitely far."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from modelpress.api import Array, OutputSets

Outputs: TypeAlias = Sequence[Array]
Distance: TypeAlias = Callable[[Array, Array], float]


def max_error(actual: Array, expected: Array) -> float:
    """The largest absolute difference over the largest absolute expected value."""
    return _relative(actual, expected, lambda array: float(np.abs(array).max(initial=0)))


def rms_error(actual: Array, expected: Array) -> float:
    """The norm of the difference over the norm of what was expected."""
    return _relative(actual, expected, lambda array: math.sqrt(np.square(array).sum()))


def _relative(actual: Array, expected: Array, size: Callable[[Array], float]) -> float:
    if actual.shape != expected.shape:
        return math.inf
    with np.errstate(all="ignore"):
        wide = expected.astype(np.float64)
        error = size(actual - wide) / (size(wide) or 1.0)
    return error if math.isfinite(error) else math.inf


def inner_error(distance: Distance, actual: Array, expected: Array) -> float:
    """Inside a model infinity can be meant, as in an attention mask: there it need only agree."""
    if actual.shape == expected.shape and expected.dtype.kind == "f":
        agreed = np.isinf(expected) & (actual == expected)
        if agreed.any():
            actual, expected = np.where(agreed, 0, actual), np.where(agreed, 0, expected)
    return distance(actual, expected)


def worst_error(actual: Outputs, expected: Outputs) -> float:
    if len(actual) != len(expected):
        return math.inf
    return max(map(max_error, actual, expected))


def aligned(
    sets: OutputSets | None, actual: Outputs, expected: Outputs, tolerance: float
) -> tuple[Outputs, Outputs]:
    """Two results, with the rows of the task's sets in one order if they can be compared."""
    if sets is None or defect(actual, expected, [""] * len(expected), sets):
        return actual, expected
    return sets.aligned(actual, expected, tolerance)


def defect(
    actual: Outputs, expected: Outputs, names: Sequence[str], sets: OutputSets | None = None
) -> str | None:
    """What makes two results impossible to compare, if anything."""
    if len(actual) != len(expected):
        return f"it gives {len(actual)} outputs instead of {len(expected)}"
    covered = sets.positions(expected) if sets else ()
    for position, (name, got, want) in enumerate(zip(names, actual, expected, strict=True)):
        # A set may have another count of members.
        allowed = int(position in covered and got.ndim == want.ndim)
        differing = sum(map(operator.ne, got.shape, want.shape)) + (got.ndim != want.ndim)
        if got.dtype != want.dtype or differing > allowed:
            return f"'{name}' is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
        if not np.isfinite(got).all():
            return f"'{name}' holds NaN or infinity"
    return None
