"""The metrics of token classification. A row is a token."""

from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from modelpress.api import Array, Rows, split_tag
from modelpress_plugins.tasks.spans.probabilities import divergence, log_softmax


def tagged(scores: Array, tags: Sequence[str], types: Collection[str] | None = None) -> Array:
    """From logits of the shape [token, tag] to a record for each token.

    `log_probabilities` has one for each tag. `tag` is the best, or `O` if that is not of one of the
    `types` to score. `inside` is the probability that the token is part of an entity.
    """
    kinds = [split_tag(tag)[1] for tag in tags]
    names = np.array(
        [t if types is None or k in types else "O" for t, k in zip(tags, kinds, strict=True)],
        f"U{max(map(len, tags))}",
    )
    fields = [("log_probabilities", "f8", len(tags)), ("tag", names.dtype), ("inside", "f8")]
    records = np.empty(len(scores), fields)
    records["log_probabilities"] = logs = log_softmax(scores.astype(np.float64))
    records["tag"] = names[scores.argmax(1)]
    records["inside"] = np.exp(logs)[:, list(map(bool, kinds))].sum(1)
    return records


def agreement(rows: Rows) -> Array:
    ours, theirs = (side["log_probabilities"].argmax(1) for side in (rows.output, rows.source))
    return 100.0 * (ours == theirs)


def kl(rows: Rows) -> Array:
    return divergence(rows.source["log_probabilities"], rows.output["log_probabilities"])


class EntityKL:
    """Most tokens are plainly outside any entity, and a mean over all would mostly count those.

    So the sum over all tokens is divided by how many the source expects to be in an entity.
    """

    def __init__(self) -> None:
        self._sum = self._inside = 0.0

    def add(self, rows: Rows) -> None:
        self._sum += float(kl(rows).sum())
        self._inside += float(rows.source["inside"].sum())

    def value(self) -> float:
        return self._sum / max(self._inside, 1.0)


def entities(tags: Sequence[str]) -> set[tuple[str, int, int]]:
    """Each entity's type, first word and last word, as CoNLL's scorer reads any tagging scheme."""
    found: list[tuple[str, int, int]] = []
    open_type = ""
    for position, (prefix, kind) in enumerate(map(split_tag, tags)):
        if kind and kind == open_type and prefix not in ("B", "S"):
            found[-1] = kind, found[-1][1], position
        elif kind:
            found.append((kind, position, position))
        open_type = "" if prefix in ("E", "S") else kind
    return set(found)


class EntityF1:
    """An entity is right if its type and both its ends are. All entities weigh the same."""

    def __init__(self) -> None:
        self._right: Counter[str] = Counter()
        self._found_or_labelled: Counter[str] = Counter()

    def add(self, rows: Rows) -> None:
        assert rows.labels is not None
        for sample in np.unique(rows.samples):
            words = (rows.samples == sample) & (rows.labels != "")
            found, labelled = (
                entities(t[words].tolist()) for t in (rows.output["tag"], rows.labels)
            )
            self._right.update(kind for kind, _, _ in found & labelled)
            self._found_or_labelled.update(kind for kind, _, _ in (*found, *labelled))

    def value(self) -> float | None:
        total = self._found_or_labelled.total()
        return 200 * self._right.total() / total if total else None

    def by_class(self) -> dict[str | int, float]:
        return {kind: 200 * self._right[kind] / n for kind, n in self._found_or_labelled.items()}
