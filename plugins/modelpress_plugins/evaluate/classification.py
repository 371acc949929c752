"""The built-in metrics, kept as running sums."""

import numpy as np
from scipy.special import log_softmax

from modelpress.api import Array, InputError

SMALLEST_PROBABILITY = 1e-12
"""Stands in for a probability that a build rounded to zero, whose divergence would be infinite."""


def as_scores(output: Array, class_axis: int | None) -> Array | None:
    """The output as [sample, class], or None if it is no such thing."""
    if output.dtype.kind != "f":
        return None
    if class_axis is not None:
        if not -output.ndim <= class_axis < output.ndim:
            raise InputError(f"class_axis is {class_axis}, and the output has {output.ndim} axes.")
        return np.moveaxis(output, class_axis, -1).reshape(-1, output.shape[class_axis])
    long_axes = [size for size in output.shape[1:] if size > 1]
    return output.reshape(-1, long_axes[0]) if len(long_axes) == 1 else None


class Tally:
    """One build's counts, or the source's when that is given its own scores."""

    def __init__(self) -> None:
        self.samples = self.labelled = self.top1 = self.top5 = self.agreed = 0
        self.divergence = 0.0

    def add(self, scores: Array, source: Array, labels: Array | None) -> None:
        chosen = scores.argmax(1)
        self.samples += len(scores)
        self.agreed += int((chosen == source.argmax(1)).sum())
        self.divergence += _divergence(source, scores)
        if labels is None:
            return
        if labels.min() < 0 or labels.max() >= scores.shape[1]:
            stray = labels.min() if labels.min() < 0 else labels.max()
            raise InputError(
                f"a sample has the label {stray}, and the model has the classes 0 to "
                f"{scores.shape[1] - 1}. Correct the labels."
            )
        best = np.argsort(-scores, axis=1, kind="stable")[:, :5]
        self.labelled += len(labels)
        self.top1 += int((chosen == labels).sum())
        self.top5 += int((best == labels[:, None]).sum())

    def accuracy(self) -> dict[str, float]:
        if not self.labelled:
            return {}
        return {"top1": 100 * self.top1 / self.labelled, "top5": 100 * self.top5 / self.labelled}

    def against(self, source: "Tally") -> dict[str, float]:
        if not self.samples:
            return {}
        drop = (
            {"top1_drop": 100 * (source.top1 - self.top1) / self.labelled} if self.labelled else {}
        )
        return {
            **self.accuracy(),
            **drop,
            "agreement": 100 * self.agreed / self.samples,
            "kl": max(self.divergence / self.samples, 0.0),
        }


def _divergence(source: Array, build: Array) -> float:
    """The sum of KL(source ‖ build) over the rows, which hold logits or probabilities."""
    scores = np.stack([source, build]).astype(np.float64)
    # A second softmax would flatten probabilities, and hide nearly all of the difference.
    if source.min() >= 0 and np.allclose(scores[0].sum(1), 1, atol=1e-3):
        scores = np.log(np.maximum(scores, SMALLEST_PROBABILITY))
    expected, actual = log_softmax(scores, axis=2)
    return float((np.exp(expected) * (expected - actual)).sum())
