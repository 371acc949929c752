"""What `distill` minimizes: softened KL divergence from the source, without the padding."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from modelpress.api import Array

_LOWEST_LOGIT = -1e30


@dataclass(frozen=True)
class _TokenLoss:
    real: Callable[[Sequence[Array], Sequence[int]], Array]
    """From the inputs and an output's shape to a mask of the tokens that count."""
    temperature: float

    def _mask(self, inputs: Sequence[Tensor], output: Tensor) -> Tensor:
        mask = self.real([x.numpy(force=True) for x in inputs], output.shape)
        return torch.tensor(mask, device=output.device)

    def _divergence(self, output: Tensor, source: Tensor) -> Tensor:
        got, want = (
            (logits.float().clamp(min=_LOWEST_LOGIT) / self.temperature).log_softmax(-1)
            for logits in (output, source)
        )
        return self.temperature**2 * (want.exp() * (want - got)).sum() / max(1, len(want))


class TagLoss(_TokenLoss):
    """Over the tags of each token."""

    def __call__(
        self, outputs: Sequence[Tensor], source: Sequence[Tensor], inputs: Sequence[Tensor]
    ) -> dict[int, Tensor]:
        real = self._mask(inputs, source[0])
        return {0: self._divergence(outputs[0][real], source[0][real])}


class PositionLoss(_TokenLoss):
    """Over the positions at which an answer starts, and over those at which it ends."""

    def __call__(
        self, outputs: Sequence[Tensor], source: Sequence[Tensor], inputs: Sequence[Tensor]
    ) -> dict[int, Tensor]:
        padding = ~self._mask(inputs, source[0])
        got, want = (
            [logits.float().masked_fill(padding, _LOWEST_LOGIT) for logits in side[:2]]
            for side in (outputs, source)
        )
        return {end: self._divergence(got[end], want[end]) / 2 for end in (0, 1)}
