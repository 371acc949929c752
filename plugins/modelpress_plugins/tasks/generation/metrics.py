"""Perplexity, over all the tokens of all samples."""

import math

import numpy as np

from modelpress.api import Rows

_LARGEST_EXPONENT = 700


class Perplexity:
    def __init__(self) -> None:
        self._loss, self._tokens = 0.0, 0

    def add(self, rows: Rows) -> None:
        assert rows.labels is not None
        for logits, label in zip(rows.output, rows.labels, strict=True):
            peak = logits.max()
            self._loss += math.log(np.exp(logits - peak).sum()) + float(peak - logits[label])
        self._tokens += len(rows.labels)

    def value(self) -> float | None:
        return math.exp(min(self._loss / self._tokens, _LARGEST_EXPONENT)) if self._tokens else None
