"""What `distill` minimizes for embeddings."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class CosineLoss:
    position: int

    def __call__(self, outputs: Sequence[Tensor], source: Sequence[Tensor]) -> dict[int, Tensor]:
        """|y - s|² / 2|s|², which is 1 - cos(y, s) while y keeps its length.

        The cosine alone would let that length drift, and with it every dot product.
        """
        got, want = (y[self.position].float().flatten(1) for y in (outputs, source))
        squares = want.square().sum(1)
        errors = (got - want).square().sum(1) / squares.where(squares > 0, 1)
        return {self.position: errors.mean() / 2}
