"""Users' texts, cut to the length that a report can show."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from modelpress.results.examples.records import Item, Piece

LONGEST = 600
_CONTEXT = 80
"""How many characters stay on either side of a mark, in a text that is too long."""
_MOST_MARKS = 40
_SURROGATES = re.compile("[\ud800-\udfff]")


class Span(NamedTuple):
    start: int
    end: int
    item: Item


def shortened(text: object, length: int = LONGEST) -> str:
    """Lone surrogates, as from a file name that is not UTF-8, go too: JSON cannot hold them."""
    whole = str(text)
    return _SURROGATES.sub("\ufffd", whole if len(whole) <= length else whole[: length - 1] + "…")


def marked(text: str, spans: Sequence[Span], others: Sequence[Span]) -> list[Piece]:
    """The text with its spans marked. Of a long one, the parts around either side's spans."""
    pieces: list[Piece] = []
    for low, high in _excerpts(text, [*spans, *others]):
        if low > 0:
            pieces.append(Piece(text=" … " if pieces else "… "))
        position = low
        for start, end, item in sorted(spans, key=lambda span: span[:2]):
            start, end = max(start, position), min(end, high)
            if start < end:
                pieces.append(Piece(text=shortened(text[position:start], high)))
                pieces.append(Piece(text=shortened(text[start:end]), mark=item))
                position = end
        pieces.append(Piece(text=shortened(text[position:high], high)))
    if high < len(text):
        pieces.append(Piece(text=" …"))
    return [piece for piece in pieces if piece.text]


def _excerpts(text: str, spans: Sequence[Span]) -> list[tuple[int, int]]:
    if len(text) <= LONGEST or not spans:
        return [(0, min(len(text), LONGEST))]
    differing = [span for span in spans if span.item.differs]
    excerpts: list[tuple[int, int]] = []
    for start, end in sorted({span[:2] for span in differing or spans})[:_MOST_MARKS]:
        low, high = max(start - _CONTEXT, 0), min(end + _CONTEXT, start + LONGEST, len(text))
        if excerpts and low <= excerpts[-1][1]:
            excerpts[-1] = excerpts[-1][0], max(high, excerpts[-1][1])
        elif sum(b - a for a, b in excerpts) < 2 * LONGEST:
            excerpts.append((low, high))
    return excerpts
