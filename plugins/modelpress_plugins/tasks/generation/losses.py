"""What `distill` minimizes for a language model: the softened KL divergence of each next token."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class TokenLoss:
    temperature: float
    mask: int | None
    """The position of the input that marks real tokens."""

    def __call__(
        self, outputs: Sequence[Tensor], source: Sequence[Tensor], inputs: Sequence[Tensor]
    ) -> dict[int, Tensor]:
        got, want = ((y[0].float() / self.temperature).log_softmax(2) for y in (outputs, source))
        divergences = (want.exp() * (want - got)).sum(2)
        if self.mask is not None:
            divergences = divergences[inputs[self.mask] != 0]
        return {0: self.temperature**2 * divergences.mean()}
