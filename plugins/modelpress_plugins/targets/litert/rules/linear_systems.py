"""Inverses, solutions and determinants. A singular system gives infinity or NaN, not an error."""

import functools
from typing import Any

import numpy as np

from modelpress_plugins.targets.litert.movement import reduced, row
from modelpress_plugins.targets.litert.network import Network, Refusal, fixed
from modelpress_plugins.targets.litert.tensors import Tensor, where

_MOST_ROWS = 128
"""Each row costs about 30 operators."""


def _rows(a: Tensor) -> int:
    (size,) = fixed(a.shape[-1:], "the matrix")
    if not 0 < size <= _MOST_ROWS:
        raise Refusal(f"its matrices must have 1 to {_MOST_ROWS} rows")
    return size


def _eliminate(a: Tensor, b: Tensor | None = None) -> tuple[Tensor, list[Tensor]]:
    """Gauss-Jordan with partial pivoting: x with a x = b, and the determinant's factors."""
    size, rank = _rows(a), max(a.rank, (b or a).rank)
    sides, factors = [x.with_rank(rank) for x in (a, b) if x is not None], []
    rows, down, across = a.constant(np.arange(size)[:, None]), rank - 2, rank - 1
    for step in range(size):
        magnitudes = where(rows >= step, abs(row(sides[0], across, step)), -1)
        is_largest = magnitudes >= reduced("REDUCE_MAX", magnitudes, [down])
        best = reduced("REDUCE_MIN", where(is_largest, rows, size), [down])
        is_best = rows.through("EQUAL", best)
        chosen = [reduced("SUM", where(is_best, x, 0), [down]) for x in sides]
        pivot = row(chosen[0], across, step)
        factors.append(where(best > step, -pivot, pivot))
        if b is None:  # A singular matrix has a determinant all the same.
            pivot = where(abs(pivot) > 0, pivot, 1)
        swapped = [where(is_best, row(x, down, step), x) for x in sides]
        shares, scaled = row(swapped[0], across, step), [x / pivot for x in chosen]
        sides = [
            where(rows.through("EQUAL", step), new, x - shares * new)
            for x, new in zip(swapped, scaled, strict=True)
        ]
    return sides[-1], factors


def _inverse(net: Network, **args: Tensor) -> Tensor:
    (a,) = args.values()
    return _eliminate(a, a.constant(np.eye(_rows(a))))[0]


def _solve(net: Network, A: Tensor, B: Tensor, left: bool) -> Tensor:
    """x a = b is a' x' = b', with ' for the transpose."""
    a = A if left else A.move(-1, -2)
    if net.node.output.rank < a.rank:
        return _eliminate(a, B.unsqueeze(B.rank))[0].squeeze(a.rank - 1)
    return _eliminate(a, B)[0] if left else _eliminate(a, B.move(-1, -2))[0].move(-1, -2)


def _determinant(net: Network, **args: Tensor) -> Tensor:
    (a,) = args.values()
    total = functools.reduce(lambda x, y: x * y, _eliminate(a)[1])
    return total.reshape(*a.sizes()[:-2])


RULES: dict[str, Any] = {
    **dict.fromkeys(("aten::inverse", "aten::linalg_inv"), _inverse),
    **dict.fromkeys(("aten::det", "aten::linalg_det"), _determinant),
    "aten::linalg_solve": _solve,
}
