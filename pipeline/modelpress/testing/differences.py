"""Saying how a result, or a type, differs from what was expected."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from modelpress.errors import describe
from modelpress.ir.types import Array, TensorType


def require(holds: object, fault: str) -> None:
    """An `assert` that `python -O` does not remove."""
    __tracebackhide__ = True
    if not holds:
        raise AssertionError(fault)


@contextmanager
def reported_as(fault: str, *errors: type[Exception]) -> Iterator[None]:
    """Report these exceptions as an `AssertionError`, with their message after `fault`."""
    try:
        yield
    except errors as error:
        raise AssertionError(f"{fault}: {describe(error)}") from error


def difference(actual: Sequence[Array], expected: Sequence[Array], tolerance: float) -> str | None:
    """The first output whose type differs, or whose `max_error` is above the tolerance."""
    if len(actual) != len(expected):
        return f"it gives {len(actual)} outputs instead of {len(expected)}"
    for index, (got, want) in enumerate(zip(actual, expected, strict=True)):
        if TensorType.of(got) != TensorType.of(want):
            return f"output {index} is {TensorType.of(got)}, not {TensorType.of(want)}"
        if not (error := _max_error(got, want)) <= tolerance:
            return f"output {index} has max_error {error:.3g}, above {tolerance:g}"
    return None


def _max_error(actual: Array, expected: Array) -> float:
    """NaN and infinity must stand in the same places, and do not count towards the scale."""
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return np.inf
    gap = np.abs(actual[finite] - expected[finite]).max(initial=0)
    return float(gap / (np.abs(expected[finite]).max(initial=0) or 1.0))


def describes(type: TensorType, array: Array, sizes: Mapping[Any, int]) -> bool:
    """Whether all that the type claims is true. `sizes` has those of the named dimensions."""
    return (type.dtype, len(type.shape)) == (array.dtype.name, array.ndim) and all(
        dim is None or sizes.get(dim, dim) == size
        for dim, size in zip(type.shape, array.shape, strict=True)
    )
