"""Tokenizing a long text in overlapping windows, so that none of it is cut off."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from modelpress.errors import InputError
from modelpress.serving.specs import Array
from modelpress.serving.tokenizer import Tokenizer

_UNCUT = 2**31 - 1


class Window(NamedTuple):
    """A part of a long text that fits the model."""

    encoding: Any
    """Its `tokenizers.Encoding`, without padding."""
    positions: Array
    """Where the tokens of the long text stand in it."""
    start: int
    """How many of that text's tokens come before it."""


class WindowTokenizer(Tokenizer):
    """A `Tokenizer` that gives a row for each window. Of a pair, the second text is the long one.

    Windows have at most `length` tokens, and share `stride` of them with the next. With
    `long_text_first`, the model sees a pair in reverse order.
    """

    def __init__(
        self, tokenizer: Tokenizer, length: int, stride: int, long_text_first: bool = False
    ) -> None:
        vars(self).update(vars(tokenizer))  # They share what is loaded.
        self._length, self._stride, self._long_text_first = length, stride, long_text_first

    def __call__(self, texts: Sequence[Any]) -> list[Array]:
        """An array for each input, with the windows of one text after those of another."""
        return self.arrays([window.encoding for text in texts for window in self.windows(text)])

    def windows(self, text: str | tuple[str, str]) -> list[Window]:
        """A text that fits has one. A pair's first text is cut if it leaves them no room."""
        whole = self._encode(text, max_length=_UNCUT)
        positions = self._positions(whole, text)
        if len(whole) <= self._length:
            return [Window(whole, positions, 0)]
        room = self._length - (len(whole) - len(positions))
        if room <= self._stride:
            return self.windows(self._shortened(text))
        strategy = "only_first" if isinstance(text, str) or self._long_text_first else "only_second"
        cut = {"max_length": self._length, "stride": self._stride, "strategy": strategy}
        first = self._encode(text, direction="right", **cut)
        encodings = [first, *first.overflowing]
        starts = [number * (room - self._stride) for number in range(len(encodings))]
        if not self.masks_padding:  # The model would read the padding of a short last window.
            encodings[-1] = self._encode(text, direction="left", **cut)
            starts[-1] = len(positions) - room
        return [
            Window(encoding, self._positions(encoding, text), start)
            for encoding, start in zip(encodings, starts, strict=True)
        ]

    def split(self, output: Array, texts: Sequence[Any]) -> Iterator[list[tuple[Window, Array]]]:
        """For each text, its windows with their rows of a [row, token] output, less the padding.

        With only one row for each text, as in a batch of fixed size, that is its first window.
        """
        rows, most = iter(output), 1 if len(output) == len(texts) else None
        for text in texts:
            windows = self.windows(text)[:most]
            yield [(window, self._unpadded(next(rows), len(window.encoding))) for window in windows]

    def _unpadded(self, row: Array, length: int) -> Array:
        return row[len(row) - length :] if self.pads_left else row[:length]

    def _encode(self, text: Any, **truncation: Any) -> Any:
        is_reversed = self._long_text_first and isinstance(text, tuple)
        return self.encode(text[::-1] if is_reversed else text, **truncation)

    def _positions(self, encoding: Any, text: Any) -> Array:
        long = 0 if isinstance(text, str) or self._long_text_first else 1
        return np.flatnonzero([sequence == long for sequence in encoding.sequence_ids])

    def _shortened(self, text: Any) -> tuple[str, str]:
        """The pair with a first text that leaves the windows half of their longest step."""
        if isinstance(text, str) or not text[0]:
            raise InputError(
                f"windows of {self._length} tokens have no room beside their special tokens and "
                f"a stride of {self._stride}. Make them longer, or the stride shorter."
            )
        kept = max(0, self._length - len(self.encode(("", ""))) - self._stride) // 2
        alone = self.encode(text[0], max_length=_UNCUT)
        ends = [0, *np.array(alone.offsets).reshape(-1, 2)[self._positions(alone, ""), 1]]
        return text[0][: min(ends[: kept + 1][-1], len(text[0]) - 1)], text[1]
