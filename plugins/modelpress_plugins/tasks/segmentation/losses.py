"""What `distill` minimizes for maps of scores: each pixel's KL divergence and cross-entropy."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from modelpress_plugins.tasks.segmentation.maps import LOWEST_SCORE

SMALLEST_PROBABILITY = 1e-12


@dataclass(frozen=True)
class PixelLoss:
    axis: int | None
    of_probabilities: bool
    temperature: float
    ignored: int | None

    def divergence(self, outputs: Sequence[Tensor], source: Sequence[Tensor]) -> dict[int, Tensor]:
        got, want = (self._log_probabilities(y[0], self.temperature) for y in (outputs, source))
        return {0: self.temperature**2 * (want.exp() * (want - got)).sum(1).mean()}

    def cross_entropy(self, outputs: Sequence[Tensor], labels: Tensor) -> Tensor:
        """The labels are resized, since scores at the input's size could take gigabytes."""
        guesses = self._log_probabilities(outputs[0], 1.0)
        resized = functional.interpolate(
            labels[:, None].float(), guesses.shape[2:], mode="nearest-exact"
        )
        classes = resized[:, 0].long()
        kept = classes >= 0 if self.ignored is None else (classes >= 0) & (classes != self.ignored)
        total = functional.nll_loss(guesses, classes.where(kept, -100), reduction="sum")
        return total / kept.sum().clamp(min=1)

    def _log_probabilities(self, output: Tensor, temperature: float) -> Tensor:
        scores = (output[:, None] if self.axis is None else output.movedim(self.axis, 1)).float()
        if scores.shape[1] == 1:
            rest = 1 - scores if self.of_probabilities else torch.zeros_like(scores)
            scores = torch.cat([rest, scores], 1)
        if self.of_probabilities:
            scores = scores.clamp(min=SMALLEST_PROBABILITY).log()
        return (scores.clamp(min=LOWEST_SCORE) / temperature).log_softmax(1)
