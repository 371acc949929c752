"""What `distill` minimizes for a detector: the divergence of its scores, and its boxes' error.

A box counts by the source's score for it, since most candidates are background.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

EPSILON = 1e-6


@dataclass(frozen=True)
class YoloLoss:
    axis: int
    has_objectness: bool

    def __call__(self, outputs: Sequence[Tensor], source: Sequence[Tensor]) -> dict[int, Tensor]:
        got, want = (side[0].float().movedim(self.axis, 2) for side in (outputs, source))
        gaps = _binary_divergence(got[..., 4:], want[..., 4:])
        scores = want[..., 4:].amax(2)
        if self.has_objectness:  # The classes of what is no object mean nothing.
            gaps = torch.cat([gaps[..., :1], gaps[..., 1:] * want[..., 4:5]], 2)
            scores = want[..., 4] * want[..., 5:].amax(2)
        objects = scores.sum().clamp(min=len(scores))
        return {0: (gaps.sum() + _box_error(got[..., :4], want[..., :4], scores)) / objects}


@dataclass(frozen=True)
class DetrLoss:
    logits: int
    boxes: int
    is_softmax: bool

    def __call__(self, outputs: Sequence[Tensor], source: Sequence[Tensor]) -> dict[int, Tensor]:
        got, want, got_boxes, want_boxes = (
            side[i].float() for i in (self.logits, self.boxes) for side in (outputs, source)
        )
        if self.is_softmax:
            got, want = got.log_softmax(2), want.log_softmax(2)
            gaps, scores = want.exp() * (want - got), want[..., :-1].amax(2).exp()
        else:  # Such models may rank their queries.
            got, want = got.sigmoid(), want.sigmoid()
            rows = _matching(torch.cat([got, got_boxes], 2), torch.cat([want, want_boxes], 2))
            got, got_boxes = (x.take_along_dim(rows[..., None], 1) for x in (got, got_boxes))
            gaps, scores = _binary_divergence(got, want), want.amax(2)
        objects = scores.sum().clamp(min=len(scores))
        return {
            self.logits: gaps.sum() / objects,
            self.boxes: _box_error(got_boxes, want_boxes, scores) / objects,
        }


def _binary_divergence(got: Tensor, want: Tensor) -> Tensor:
    """Squeezed away from 0 and 1: a clamp would pass no gradient to the worst mistakes."""
    got, want = (x.clamp(0, 1) * (1 - 2 * EPSILON) + EPSILON for x in (got, want))
    return want * (want / got).log() + (1 - want) * ((1 - want) / (1 - got)).log()


def _box_error(got: Tensor, want: Tensor, scores: Tensor) -> Tensor:
    """Of centres and sizes, over the source's sizes, as overlap is."""
    sizes = want[..., 2:].abs()
    sizes = (sizes + 0.05 * sizes.mean() + EPSILON).repeat(1, 1, 2)
    return (((got - want).abs() / sizes).sum(2) * scores).sum()


@torch.no_grad()
def _matching(got: Tensor, want: Tensor) -> Tensor:
    """For each of the source's queries, the student's that is most like it."""
    costs = torch.cdist(want.float(), got.float(), p=1).nan_to_num().numpy(force=True)
    return torch.stack([torch.tensor(linear_sum_assignment(c)[1]) for c in costs]).to(got.device)
