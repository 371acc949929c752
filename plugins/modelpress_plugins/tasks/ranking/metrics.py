"""The metrics of rankings. A query's passages may come in any batches, and are judged together."""

from collections import defaultdict

import numpy as np

from modelpress.api import Array, Rows

SCORED = np.dtype([("query", object), ("score", np.float64)])
"""A row of `Rows.output` and `Rows.source`. The query is None if the data does not tell it."""

TOP = 10


class _ByQuery:
    """For each query, the build's scores beside what they are held against."""

    def __init__(self) -> None:
        self._passages: dict[str | None, list[tuple[float, float]]] = defaultdict(list)

    def _collect(self, output: Array, truth: Array) -> None:
        for (query, score), wanted in zip(output.tolist(), truth.tolist(), strict=True):
            self._passages[query].append((score, wanted))

    def _rankings(self) -> list[Array]:
        """Each as [2, passage]. A single passage is no ranking."""
        return [np.array(rows).T for rows in self._passages.values() if len(rows) > 1]


class Ndcg10(_ByQuery):
    def add(self, rows: Rows) -> None:
        assert rows.labels is not None
        self._collect(rows.output, rows.labels)

    def value(self) -> float | None:
        figures = [_ndcg(*ranking) for ranking in self._rankings()]
        return 100 * float(np.mean(figures)) if figures else None


def _ndcg(scores: Array, relevance: Array) -> float:
    """As in scikit-learn: gains are linear, tied passages share theirs, and no gain at all is 0."""
    discounts = 1 / np.log2(np.arange(min(TOP, len(scores))) + 2)
    _, ranks, ties = np.unique(-scores, return_inverse=True, return_counts=True)
    gains = np.repeat(np.bincount(ranks, relevance) / ties, ties)
    ideal = np.sort(relevance)[::-1][:TOP] @ discounts
    return float(gains[:TOP] @ discounts / ideal) if ideal > 0 else 0.0


class RankAgreement(_ByQuery):
    """Each two passages of a query count by the gap between the source's scores for them.

    Unweighted, most of the figure would be the order of irrelevant passages that all but tie.
    Chance gives 50, as does one score for all.
    """

    def add(self, rows: Rows) -> None:
        self._collect(rows.output, rows.source["score"])

    def _rankings(self) -> list[Array]:
        """If no two samples share a query, they are ranked as one list."""
        everything = [row for rows in self._passages.values() for row in rows]
        return super()._rankings() or [np.array(everything).reshape(-1, 2).T]

    def comparisons(self) -> int:
        """How many pairs of passages the source tells apart."""
        ties = [np.unique(source, return_counts=True)[1] for _, source in self._rankings()]
        return sum(int(counts.sum() ** 2 - counts @ counts) // 2 for counts in ties)

    def value(self) -> float | None:
        rankings = self._rankings()
        if any(np.isnan(ranking).any() for ranking in rankings):
            return np.nan
        best = sum(_signed_gaps(source, source) for _, source in rankings)
        found = sum(_signed_gaps(scores, source) for scores, source in rankings)
        return 50 + 50 * found / best if self.comparisons() else None


def _signed_gaps(scores: Array, source: Array) -> float:
    """The sum over i < j of sign(scores[i] - scores[j]) * (source[i] - source[j]).

    source[i] is added for each lower score and subtracted for each higher one, so sorting does.
    """
    ordered = np.sort(scores)
    lower = np.searchsorted(ordered, scores, "left")
    higher = len(scores) - np.searchsorted(ordered, scores, "right")
    return float((lower - higher) @ (source - source.min(initial=np.inf)))
