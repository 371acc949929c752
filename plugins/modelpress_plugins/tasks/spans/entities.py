"""From the scores of a text's tokens to its entities, as transformers' pipeline groups them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from modelpress.api import Array, Tokenizer, Window

Entity = dict[str, Any]

_WORD_SCORES: dict[str, Callable[[Array], Array]] = {
    "first": lambda scores: scores[0],
    "average": lambda scores: scores.mean(0),
    "max": lambda scores: scores[scores.max(1).argmax()],
}
"""By `aggregation_strategy`: from the probabilities of a word's pieces to the word's."""


class Unit(NamedTuple):
    """What gets one tag: a token, or a word."""

    text: str
    start: int
    end: int
    probabilities: Array
    continues_word: bool = False


def entities_in(
    window: Window,
    probabilities: Array,
    text: str,
    tags: Sequence[str],
    tokenizer: Tokenizer,
    strategy: str,
) -> Iterator[Entity]:
    """Runs of one type, `O` included. Only a `B-` tag parts two neighbours of one type."""
    units = list(_tokens(window, probabilities, text, tokenizer))
    if strategy != "simple":
        words = _runs(units, [unit.continues_word for unit in units])
        units = [_word(pieces, strategy, tokenizer) for pieces in words]
    best = [tags[int(unit.probabilities.argmax())] for unit in units]
    types = [tag[2:] if tag.startswith(("B-", "I-")) else tag for tag in best]
    joins = [types[i] == types[i - 1] and not tag.startswith("B-") for i, tag in enumerate(best)]
    for run in _runs(units, joins):
        yield {
            "entity_group": tags[int(run[0].probabilities.argmax())].split("-", 1)[-1],
            "score": fmean(unit.probabilities.max() for unit in run),
            "word": tokenizer.join([unit.text for unit in run]),
            "start": run[0].start,
            "end": run[-1].end,
        }


def without_overlaps(entities: Iterable[Entity]) -> list[Entity]:
    """Where two windows found entities in one place, the longer stays, or else the surer."""
    kept: list[Entity] = []
    for entity in sorted(entities, key=lambda entity: entity["start"]):
        if kept and entity["start"] < kept[-1]["end"]:
            kept[-1] = max(kept[-1], entity, key=lambda e: (e["end"] - e["start"], e["score"]))
        else:
            kept.append(entity)
    return kept


def _tokens(
    window: Window, probabilities: Array, text: str, tokenizer: Tokenizer
) -> Iterator[Unit]:
    ids, offsets, marks = window.encoding.ids, window.encoding.offsets, tokenizer.marks_subwords
    for position in window.positions:
        (start, end), piece = offsets[position], tokenizer.piece(ids[position])
        if piece is None:
            piece, continues = text[start:end], False
        elif marks:
            continues = len(piece) != end - start
        else:  # Only spaces tell words apart.
            continues = start > 0 and " " not in text[start - 1 : start + 1]
        yield Unit(piece, start, end, probabilities[position], continues)


def _word(pieces: Sequence[Unit], strategy: str, tokenizer: Tokenizer) -> Unit:
    scores = _WORD_SCORES[strategy](np.stack([piece.probabilities for piece in pieces]))
    return Unit(tokenizer.join([p.text for p in pieces]), pieces[0].start, pieces[-1].end, scores)


def _runs(units: Sequence[Unit], joins_previous: Sequence[bool]) -> list[list[Unit]]:
    runs: list[list[Unit]] = []
    for unit, joins in zip(units, joins_previous, strict=True):
        if not (runs and joins):
            runs.append([])
        runs[-1].append(unit)
    return runs
