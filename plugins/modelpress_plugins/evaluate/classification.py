"""The built-in metrics, kept as running sums."""

import numpy as np

from modelpress.api import Array, InputError, kl_divergence


class Tally:
    """One build's counts, or the source's when that is given its own scores."""

    def __init__(self) -> None:
        self.samples = self.labelled = self.top1 = self.top5 = self.agreed = 0
        self.divergence = 0.0

    def add(self, scores: Array, source: Array, labels: Array | None) -> None:
        chosen = scores.argmax(1)
        self.samples += len(scores)
        self.agreed += int((chosen == source.argmax(1)).sum())
        self.divergence += float(kl_divergence(source, scores).sum())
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
