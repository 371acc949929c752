"""Products and factors of large matrices, on the CPU's fastest kernels."""

import torch

from modelpress.api import cpu_name, int8_saturates, torch_internals

_BLOCK = 512
_MOST_ROWS = 1 << 16
"""Sums of so many int8 products fit in int32."""
_FEWEST_ELEMENTS = 1 << 16
"""A smaller operand does not repay the kernel that oneDNN compiles for each size."""


def add_gram(lower: torch.Tensor, rows: torch.Tensor, exact: bool) -> None:
    """Add rowsᵀ rows to the blocks on and below the diagonal, for each group in the first axis."""
    if not exact and _is_large(rows) and "avx512_vnni" in cpu_name() and not int8_saturates():
        for part in rows[0].split(_MOST_ROWS):
            _add_gram_of_rounded(lower[0], part)
        return
    columns = rows.mT.contiguous()
    for start in range(0, columns.shape[1], _BLOCK):
        end = start + _BLOCK
        lower[:, start:end, :end] += _products(columns[:, start:end], columns[:, :end])


def _add_gram_of_rounded(lower: torch.Tensor, rows: torch.Tensor) -> None:
    """Each column is rounded to 8 bits, which adds half a percent to its variance at most."""
    done = []
    for start in range(0, len(lower), _BLOCK):
        part = rows[:, (own := slice(start, start + _BLOCK))]
        steps = torch.maximum(part.amax(0), -part.amin(0)).div_(127).clamp_(min=1e-30)
        integers = (part / steps).round_().to(torch.int8)
        done.append((own, integers, steps))
        for other, their_integers, their_steps in done:
            sums = torch_internals.int8_product(integers.T, their_integers)
            lower[own, other].addcmul_(sums.float().mul_(their_steps), steps[:, None])


def mirror(lower: torch.Tensor) -> torch.Tensor:
    """Fill in the blocks that `add_gram` leaves out."""
    for start in range(_BLOCK, lower.shape[1], _BLOCK):
        lower[:, :start, start : start + _BLOCK] = lower[:, start : start + _BLOCK, :start].mT
    return lower


def factor_in_place(matrices: torch.Tensor) -> bool:
    """Replace each lower triangle by its Cholesky factor, if all are positive definite.

    It goes by blocks, so that most of the work is products, which are several times as fast.
    What is above the diagonal means nothing afterwards.
    """
    for start in range(0, matrices.shape[1], _BLOCK):
        end = start + _BLOCK
        panel = matrices[:, start:, start:end]
        if start:
            panel -= _products(matrices[:, start:, :start], matrices[:, start:end, :start])
        corner, failed = torch.linalg.cholesky_ex(panel[:, :_BLOCK])
        if failed.any():
            return False
        panel[:, :_BLOCK], below = corner, panel[:, _BLOCK:]
        below[:] = torch.linalg.solve_triangular(corner.mT, below, upper=True, left=False)
    return True


def _is_large(matrices: torch.Tensor) -> bool:
    is_one = len(matrices) == 1 and matrices.is_cpu and matrices.dtype == torch.float32
    return is_one and matrices.numel() >= _FEWEST_ELEMENTS and torch_internals.has_onednn()


def _products(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """first @ second.mT"""
    if _is_large(first):
        return torch_internals.onednn_linear(first.contiguous(), second[0])
    return first @ second.mT
