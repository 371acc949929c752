"""The grids that a weight can be rounded to: what each costs, and its scales."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from modelpress.api import Array, GridSpec, QuantizedWeight

ELEMENTS_AT_ONCE = 1 << 21
"""Rows are rounded in parts of about this size, so that a vocabulary's need no more memory."""

CLIPPINGS = (1.0, 0.94, 0.88, 0.82)
"""The shares of a group's range that the search for its scale starts from."""

FLOAT16_PEAKS = (1e-3, 1e4)
"""A weight whose largest magnitude is in this range has scales that float16 holds well."""

_SMALLEST_FLOAT16 = 2.0**-24


def has_float16_scales(weight: Array) -> bool:
    return bool(FLOAT16_PEAKS[0] <= max(weight.max(), -weight.min()) <= FLOAT16_PEAKS[1])


def size_on(weight: Array, spec: GridSpec) -> int:
    """In bytes. Files have integers of 4 and of 8 bits, and start each row's zero points anew."""
    rows, width = weight.shape
    groups, share = width // (spec.group_size or width), 0.5 if spec.bits <= 4 else 1
    scales = groups * (2 if has_float16_scales(weight) else 4)
    zero_points = 0 if spec.symmetric else math.ceil(groups * share)
    return rows * (math.ceil(width * share) + scales + zero_points)


def row_parts(weight: Array) -> Iterator[Array]:
    step = max(1, ELEMENTS_AT_ONCE // weight.shape[1])
    return (weight[start : start + step] for start in range(0, len(weight), step))


def joined(parts: Sequence[QuantizedWeight]) -> QuantizedWeight:
    integers, scale = (
        np.concatenate(x) for x in zip(*((p.integers, p.scale) for p in parts), strict=True)
    )
    zeros = [part.zero_point for part in parts if part.zero_point is not None]
    zero_point = np.concatenate(zeros) if zeros else None
    return QuantizedWeight(integers, scale, bits=parts[0].bits, zero_point=zero_point)


def spanning_steps(rows: Array, spec: GridSpec) -> torch.Tensor:
    """The steps, as [row, group, 1], of the grids that just hold each group."""
    return _span(_grouped(rows, spec), spec)[0]


def round_to_nearest(weight: Array, spec: GridSpec) -> QuantizedWeight:
    half = has_float16_scales(weight)
    return joined([round_rows(rows, spec, half) for rows in row_parts(weight)])


def round_rows(
    rows: Array, spec: GridSpec, half: bool, importance: torch.Tensor | None = None
) -> QuantizedWeight:
    """The nearest integers, on float16 scales if `half`.

    With the `importance` of each column's squared error, each group takes the best of some grids
    that clip it, each with the scale that least squares gives for its integers.
    """
    groups, (low, high) = _grouped(rows, spec), spec.bounds
    spanning, centre = _span(groups, spec)
    least = _SMALLEST_FLOAT16 if half else float(spanning.max()) * 2.0**-14 or 1.0

    def storable(scale: torch.Tensor) -> torch.Tensor:
        return scale.clamp(min=least).half().float() if half else scale.clamp(min=least)

    def zero_for(scale: torch.Tensor) -> torch.Tensor:
        zero = ((low + high) / 2 - centre / scale).round_().clamp_(low, high)
        return torch.zeros_like(zero) if spec.symmetric else zero

    def steps_from_zero(scale: torch.Tensor, zero: torch.Tensor) -> torch.Tensor:
        return (groups / scale).round_().add_(zero).clamp_(low, high).sub_(zero)

    scale = storable(spanning)
    zero = zero_for(scale)
    if importance is not None:
        importance = (importance / importance.max()).reshape(1, *groups.shape[1:])

        def error_of(scale: torch.Tensor, zero: torch.Tensor) -> torch.Tensor:
            errors = steps_from_zero(scale, zero).mul_(scale).sub_(groups)
            return errors.square_().mul_(importance).sum(2, keepdim=True)

        lowest = error_of(scale, zero)
        for share in CLIPPINGS:
            tried = storable(spanning * share)
            its_zero = zero_for(tried)
            steps = steps_from_zero(tried, its_zero)
            weighted = steps * importance
            fitted = (weighted * groups).sum(2, True) / (weighted * steps).sum(2, True)
            tried = storable(fitted.nan_to_num(0.0))
            is_better = (error := error_of(tried, its_zero)) < lowest
            scale, zero = tried.where(is_better, scale), its_zero.where(is_better, zero)
            lowest = error.where(is_better, lowest)
    integers = steps_from_zero(scale, zero).add_(zero).to(torch.int8).reshape(rows.shape)
    shape = (len(rows), -1) if spec.group_size else (-1,)
    zero_point = None if spec.symmetric else zero.to(torch.int8).reshape(shape).numpy()
    return QuantizedWeight(integers.numpy(), scale.reshape(shape).numpy(), 0, spec.bits, zero_point)


def _grouped(rows: Array, spec: GridSpec) -> torch.Tensor:
    return torch.tensor(rows).reshape(len(rows), -1, spec.group_size or rows.shape[1])


def _span(groups: torch.Tensor, spec: GridSpec) -> tuple[torch.Tensor, torch.Tensor]:
    """The step and the middle of each group's grid, which also holds zero."""
    least, most = groups.amin(2, True).clamp(max=0), groups.amax(2, True).clamp(min=0)
    low, high = spec.bounds
    step = (
        torch.maximum(most / high, least / low) if spec.symmetric else (most - least) / (high - low)
    )
    return step, (most + least) / 2
