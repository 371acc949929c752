"""Inverses, solutions, determinants and Cholesky factors, by elimination one column at a time.

ONNX has none of them but the determinant, which OpenVINO lacks. Where torch raises an error for a
singular matrix, these give infinity or NaN.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from modelpress.api import Node, Value
from modelpress_plugins.targets.onnx.emitter import Emitter, Rule, Tensor
from modelpress_plugins.targets.onnx.fallback import fallback

MOST_ROWS = 128
"""Each row costs about 20 nodes."""


def _fixed_rows(matrix: Value) -> int | None:
    rows = next((size for size in matrix.shape[-2:] if isinstance(size, int)), None)
    return rows if rows and rows <= MOST_ROWS else None


class _Square:
    """Operations with matrices of one size and dtype. A number of each is shaped [..., 1, 1]."""

    def __init__(self, onnx: Emitter, matrix: Value) -> None:
        size = _fixed_rows(matrix)
        if size is None:
            raise onnx.refuse(f"its matrices must have a fixed size, of 1 to {MOST_ROWS} rows")
        self.onnx, self.size, self.dtype = onnx, size, matrix.dtype
        self.rows = np.arange(size)[:, None]
        self.zero, self.one = (onnx.constant(number, matrix.dtype) for number in (0, 1))
        self.identity = np.eye(size, dtype=matrix.dtype)

    def row(self, x: Any, index: int) -> Tensor:
        return self.onnx.Gather(x, [index], axis=-2)

    def column(self, x: Any, index: int) -> Tensor:
        return self.onnx.Gather(x, [index], axis=-1)

    def number(self, x: Tensor) -> Tensor:
        return self.onnx.Squeeze(x, [-2, -1])

    def triangle(self, x: Tensor, upper: bool, unit: bool = False) -> Tensor:
        lower = np.tri(self.size, k=-int(unit), dtype=bool)
        return self.onnx.Where(lower.T if upper else lower, x, self.identity if unit else self.zero)

    def eliminate(self, a: Tensor, b: Any = None) -> tuple[Tensor, list[Tensor]]:
        """Gauss-Jordan with partial pivoting: x with a x = b, and the determinant's factors."""
        onnx, sides, factors = self.onnx, [a] if b is None else [a, b], []
        for step in range(self.size):
            magnitudes = onnx.Abs(self.column(sides[0], step))
            candidates = onnx.Where(self.rows >= step, magnitudes, onnx.Neg(self.one))
            best = onnx.ArgMax(candidates, axis=-2, keepdims=1)
            is_best = onnx.Equal(self.rows, best)
            chosen = [
                onnx.reduce("ReduceSum", onnx.Where(is_best, x, self.zero), [-2], True)
                for x in sides
            ]
            pivot = self.column(chosen[0], step)
            factors.append(onnx.Where(onnx.Equal(best, step), pivot, onnx.Neg(pivot)))
            if b is None:  # A singular matrix has a determinant all the same.
                pivot = onnx.Where(onnx.Equal(pivot, self.zero), self.one, pivot)
            swapped = [onnx.Where(is_best, self.row(x, step), x) for x in sides]
            shares, scaled = self.column(swapped[0], step), [onnx.Div(x, pivot) for x in chosen]
            sides = [
                onnx.Where(self.rows == step, row, onnx.Sub(x, onnx.Mul(shares, row)))
                for x, row in zip(swapped, scaled, strict=True)
            ]
        return sides[-1], factors

    def first_failure(self, failures: Sequence[Tensor]) -> Tensor:
        """LAPACK's `info`: the first step that failed, counted from 1, or else 0."""
        info: Tensor = self.onnx.constant(0, "int32")
        for step, failed in reversed(list(enumerate(failures, start=1))):
            info = self.onnx.Where(failed, np.int32(step), info)
        return self.number(info)

    def solved(self, node: Node, solution: Tensor, factors: Sequence[Tensor]) -> list[Tensor]:
        if len(node.outputs) == 1:
            return [solution]
        return [solution, self.first_failure([self.onnx.Equal(x, self.zero) for x in factors])]


def _transposed(onnx: Emitter, x: Tensor, rank: int, if_so: bool = True) -> Tensor:
    return onnx.Transpose(x, perm=[*range(rank - 2), rank - 1, rank - 2]) if if_so else x


def inverse(onnx: Emitter, node: Node) -> list[Tensor]:
    square = _Square(onnx, a := node.inputs[0])
    return square.solved(node, *square.eliminate(a, square.identity))


def solve(onnx: Emitter, node: Node) -> list[Tensor]:
    """x a = b is a' x' = b', with ' for the transpose."""
    a, b = (node[name] for name in ("A" if "A" in node.args else "self", "B"))
    square, on_right, rank = _Square(onnx, a), not node["left"], node.outputs[0].rank
    matrix = square.triangle(a, node["upper"], node["unitriangular"]) if "upper" in node.args else a
    is_vector = rank < a.rank
    columns = onnx.Unsqueeze(b, [-1]) if is_vector else _transposed(onnx, b, b.rank, on_right)
    x, factors = square.eliminate(_transposed(onnx, matrix, a.rank, on_right), columns)
    x = onnx.Squeeze(x, [-1]) if is_vector else _transposed(onnx, x, rank, on_right)
    return square.solved(node, x, factors)


def determinant(onnx: Emitter, node: Node) -> Any:
    if _fixed_rows(a := node.inputs[0]) is None:
        return fallback(onnx, node)
    square = _Square(onnx, a)
    return square.number(functools.reduce(onnx.Mul, square.eliminate(a)[1]))


def log_determinant(onnx: Emitter, node: Node) -> list[Tensor]:
    square = _Square(onnx, a := node.inputs[0])
    factors = list(map(square.number, square.eliminate(a)[1]))
    sign = functools.reduce(onnx.Mul, map(onnx.Sign, factors))
    size = functools.reduce(onnx.Add, [onnx.Log(onnx.Abs(factor)) for factor in factors])
    return [sign, size] if len(node.outputs) == 2 else [onnx.Add(onnx.Log(sign), size)]


def cholesky(onnx: Emitter, node: Node) -> list[Tensor]:
    a, upper = node["self"], node["upper"]
    square, rest, columns, failures = _Square(onnx, a), _transposed(onnx, a, a.rank, upper), [], []
    for step in range(square.size):
        column = square.column(rest, step)
        pivot = square.row(column, step)
        column = onnx.Where(square.rows >= step, onnx.Div(column, onnx.Sqrt(pivot)), square.zero)
        rest = onnx.Sub(rest, onnx.Mul(column, _transposed(onnx, column, a.rank)))
        columns.append(column)
        failures.append(onnx.Not(onnx.Greater(pivot, square.zero)))
    factor = _transposed(onnx, onnx.Concat(*columns, axis=-1), a.rank, upper)
    return [factor] if len(node.outputs) == 1 else [factor, square.first_failure(failures)]


def cholesky_solve(onnx: Emitter, node: Node) -> Tensor:
    factor, upper = node["input2"], node["upper"]
    square = _Square(onnx, factor)
    lower = _transposed(onnx, square.triangle(factor, upper), factor.rank, upper)
    halfway, _ = square.eliminate(lower, node["self"])
    return square.eliminate(_transposed(onnx, lower, factor.rank), halfway)[0]


_OPS: dict[Rule, tuple[str, ...]] = {
    inverse: ("inverse", "linalg_inv", "linalg_inv_ex"),
    solve: ("linalg_solve", "linalg_solve_ex", "linalg_solve_triangular"),
    determinant: ("det", "linalg_det"),
    log_determinant: ("logdet", "slogdet", "linalg_slogdet"),
    cholesky: ("cholesky", "linalg_cholesky", "linalg_cholesky_ex"),
    cholesky_solve: ("cholesky_solve",),
}
RULES: dict[str, Rule] = {f"aten::{op}": rule for rule, ops in _OPS.items() for op in ops}
