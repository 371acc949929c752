"""The built-in metrics and their standard errors, from a few sums per sample."""

import math
from collections import defaultdict

import numpy as np

from modelpress.api import Array, kl_divergence


class Tally:
    """One build's counts, or the source's when that is given its own scores."""

    def __init__(self) -> None:
        self._sums: dict[str, list[Array]] = defaultdict(list)
        self._rows: dict[str, list[Array]] = defaultdict(list)

    def add(self, scores: Array, source: Array, labels: Array | None, samples: Array) -> None:
        """Count rows of scores. `samples` says which sample of the batch each row belongs to."""
        chosen, sources = scores.argmax(1), source.argmax(1)
        figures = {"agreement": 100.0 * (chosen == sources), "kl": kl_divergence(source, scores)}
        if labels is not None:
            best = np.argsort(-scores, axis=1, kind="stable")[:, :5]
            figures["top1"] = 100.0 * (chosen == labels)
            figures["top5"] = 100.0 * (best == labels[:, None]).any(1)
            figures["top1_drop"] = 100.0 * (sources == labels) - figures["top1"]
        for name, values in figures.items():
            self._sums[name].append(np.bincount(samples, values))
            self._rows[name].append(np.bincount(samples))

    def metrics(self) -> dict[str, float]:
        means = {name: self._mean(name) for name in self._sums}
        return means | ({"kl": max(means["kl"], 0.0)} if means else {})

    def standard_errors(self) -> dict[str, float]:
        """Between samples, since the positions of one sample err together. One sample has none."""
        errors = {}
        for name in self._sums:
            sums, rows = np.concatenate(self._sums[name]), np.concatenate(self._rows[name])
            if (count := np.count_nonzero(rows)) > 1:
                squares = np.square(sums - self._mean(name) * rows).sum()
                errors[name] = math.sqrt(squares * count / (count - 1)) / float(rows.sum())
        return errors

    def _mean(self, name: str) -> float:
        sums, rows = np.concatenate(self._sums[name]), np.concatenate(self._rows[name])
        return float(sums.sum() / rows.sum())
