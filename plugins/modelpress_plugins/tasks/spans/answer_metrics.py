"""The metrics of question answering. A row is a question, and its label the right answers."""

import re
import string
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from modelpress.api import Array, Rows
from modelpress_plugins.tasks.spans.probabilities import divergence

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


@dataclass(frozen=True)
class Answer:
    text: str
    scores: Sequence[Array]
    """For each window, the log probabilities of each start and of each end."""


def f1(rows: Rows) -> Array:
    return _against_the_nearest(rows, _overlap)


def exact_match(rows: Rows) -> Array:
    return _against_the_nearest(rows, lambda given, right: given == right)


def agreement(rows: Rows) -> Array:
    pairs = zip(rows.output, rows.source, strict=True)
    return np.array([100.0 * (ours.text == theirs.text) for ours, theirs in pairs])


def kl(rows: Rows) -> Array:
    """The mean over the start and the end, and over the windows."""
    pairs = zip(rows.source, rows.output, strict=True)
    return np.array([np.mean(list(map(divergence, a.scores, b.scores))) for a, b in pairs])


def _against_the_nearest(rows: Rows, compare: Callable[[list[str], list[str]], float]) -> Array:
    """Where a question has no answer, the right one has no words."""
    assert rows.labels is not None
    figures = []
    for answer, label in zip(rows.output, rows.labels, strict=True):
        right = list(filter(None, map(_words, label["answers"]))) or [[]]
        figures.append(100.0 * max(compare(_words(answer.text), words) for words in right))
    return np.array(figures)


def _words(text: str) -> list[str]:
    """As SQuAD compares answers: in lower case, without ASCII punctuation and English articles."""
    return re.sub(r"\b(an?|the)\b", " ", text.lower().translate(_NO_PUNCTUATION)).split()


def _overlap(given: list[str], right: list[str]) -> float:
    total = len(given) + len(right)
    return 2 * (Counter(given) & Counter(right)).total() / total if total else 1.0
