"""From start and end logits to an answer, as transformers' pipeline chose it."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from modelpress.api import Array, Window
from modelpress_plugins.tasks.spans import AnsweringOptions
from modelpress_plugins.tasks.spans.probabilities import log_softmax

SPANS_PER_WINDOW = 12
"""Several spans may widen to the same words, and their scores then add up."""


def candidate_scores(window: Window, logits: Array) -> Array:
    """From [token, 2] logits to [2, candidate] log probabilities of starting and ending there.

    The first candidate is the token that stands for no answer, and the rest are the context's.
    """
    special = window.encoding.special_tokens_mask
    ends = [position for position in (0, -1) if special and special[position]]
    null = logits[ends[:1]] if ends else np.full((1, 2), -1e30)
    return log_softmax(np.concatenate([null, logits[window.positions]]).T)


def best_spans(scores: Array, longest: int, count: int) -> Iterator[tuple[int, int, float]]:
    """The first token, last token and probability of the likeliest spans, best first."""
    size = scores.shape[1]
    firsts, extents = np.divmod(np.arange(size * min(longest, size)), min(longest, size) or 1)
    firsts, lasts = firsts[firsts + extents < size], (firsts + extents)[firsts + extents < size]
    logs = scores[0, firsts] + scores[1, lasts]
    for best in np.argsort(-logs, kind="stable")[:count]:
        yield int(firsts[best]), int(lasts[best]), float(np.exp(logs[best]))


def best_answer(
    windows: Sequence[tuple[Window, Array]], context: str, options: AnsweringOptions
) -> dict[str, Any]:
    """`windows` have their `candidate_scores`. Spans of one text, in any case, are one answer."""
    answers: dict[str, dict[str, Any]] = {}
    count = SPANS_PER_WINDOW if options.align_to_words else 1
    for window, scores in windows:
        extents = _extents(window, options.align_to_words)
        for first, last, score in best_spans(scores[:, 1:], options.max_answer_len, count):
            start, end = extents[first][0], extents[last][1]
            found = {"answer": context[start:end], "score": 0.0, "start": start, "end": end}
            answers.setdefault(context[start:end].lower(), found)["score"] += score
    choices = list(answers.values())
    if options.handle_impossible_answer or not choices:
        # The context has no answer only if none of its windows has one.
        score = min(float(np.exp(scores[:, 0].sum())) for _, scores in windows)
        choices.append({"answer": "", "score": score, "start": 0, "end": 0})
    return max(choices, key=lambda choice: choice["score"])


def _extents(window: Window, of_words: bool) -> list[tuple[int, int]]:
    """Where each token of the context, or the word that it is part of, starts and ends."""
    offsets, words = window.encoding.offsets, window.encoding.word_ids
    if not of_words:
        return [offsets[position] for position in window.positions]
    starts = {words[position]: offsets[position][0] for position in window.positions[::-1]}
    ends = {words[position]: offsets[position][1] for position in window.positions}
    return [(starts[words[position]], ends[words[position]]) for position in window.positions]
