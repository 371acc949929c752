"""What `distill` minimizes for a ranker. Both losses compare every two samples of a batch."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import logsigmoid


@dataclass(frozen=True)
class PairwiseLoss:
    temperature: float

    def to_source(self, outputs: Sequence[Tensor], source: Sequence[Tensor]) -> dict[int, Tensor]:
        """The KL divergence of which one comes first, and the shift that all scores share."""
        got, want = (_gaps(y[0]) / self.temperature for y in (outputs, source))
        # Each pair is there in both orders, which are the divergence's two terms.
        divergence = 2 * (want.sigmoid() * (logsigmoid(want) - logsigmoid(got))).mean()
        shift = (outputs[0].float() - source[0]).mean()
        return {0: self.temperature**2 * divergence + shift.square()}

    def to_labels(self, outputs: Sequence[Tensor], labels: Tensor) -> Tensor:
        """The logistic loss of putting the more relevant one first, as in RankNet."""
        is_better = _gaps(labels) > 0
        return -(logsigmoid(_gaps(outputs[0])) * is_better).sum() / is_better.sum().clamp(min=1)


def _gaps(scores: Tensor) -> Tensor:
    flat = scores.float().flatten()
    return flat[:, None] - flat
