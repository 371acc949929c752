"""The metrics of embeddings. A row is one vector, and its label a score and a pair's number."""

import numpy as np

from modelpress.api import Array, Rows


def unit_vectors(vectors: Array) -> Array:
    """A vector of zeros stays as it is."""
    vectors = vectors.astype(np.float64)
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / np.where(lengths == 0, 1, lengths)


def cosine(rows: Rows) -> Array:
    products = (unit_vectors(rows.output) * unit_vectors(rows.source)).sum(1)
    return np.where((rows.output == rows.source).all(1), 1.0, products.clip(-1, 1))


class LowestCosine:
    def __init__(self) -> None:
        self._lowest = np.float64(1)

    def add(self, rows: Rows) -> None:
        self._lowest = cosine(rows).min(initial=self._lowest)

    def value(self) -> float:
        return float(self._lowest)


class Spearman:
    """The texts of a pair may come in different batches, so the first waits for the second."""

    def __init__(self) -> None:
        self._waiting: dict[float, Array] = {}
        self._similarities: list[float] = []
        self._scores: list[float] = []

    def add(self, rows: Rows) -> None:
        assert rows.labels is not None
        if rows.labels.shape[1:] != (2,):
            return
        for vector, (score, pair) in zip(unit_vectors(rows.output), rows.labels, strict=True):
            if pair in self._waiting:
                self._similarities.append(vector @ self._waiting.pop(pair))
                self._scores.append(score)
            else:
                self._waiting[pair] = vector

    def value(self) -> float | None:
        from scipy.stats import spearmanr  # It takes a second to import.

        if len(set(self._scores)) < 2:
            return None
        if len(set(self._similarities)) < 2:
            return 0.0  # Equal similarities rank nothing, for which SciPy gives NaN.
        return 100 * float(spearmanr(self._similarities, self._scores).statistic)
