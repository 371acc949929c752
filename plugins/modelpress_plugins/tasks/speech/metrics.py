"""Word error rates. A row is a clip's result."""

import re
import unicodedata
from collections.abc import Iterable

import jiwer
from whisper_normalizer.basic import BasicTextNormalizer
from whisper_normalizer.english import EnglishTextNormalizer

from modelpress.api import Rows

_ENGLISH, _BASIC = EnglishTextNormalizer(), BasicTextNormalizer(preserve_marks=True)
_UNSPACED = re.compile(
    "[\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff]"
)
"""Thai, Lao, Tibetan, Burmese, Khmer, kana and Chinese characters: no spaces part their words."""
_APOSTROPHES = str.maketrans("\u2018\u2019\u02bc", "'''")


def word_errors(truth: str, heard: str) -> tuple[int, int]:
    """How many words are wrong, and how many the truth has."""
    texts = [unicodedata.normalize("NFKC", text).translate(_APOSTROPHES) for text in (truth, heard)]
    is_english = all(letter.isascii() for letter in texts[0] if letter.isalpha())
    normalized = map(_ENGLISH if is_english else _BASIC, texts)
    wanted, found = (_UNSPACED.sub(r" \g<0> ", text).split() for text in normalized)
    counts = jiwer.process_words(" ".join(wanted), " ".join(found))
    return counts.substitutions + counts.deletions + counts.insertions, len(wanted)


class WordErrorRate:
    """All words weigh the same, so a long clip counts for more than a short one."""

    def __init__(self) -> None:
        self._errors = self._words = 0

    def add(self, rows: Rows) -> None:
        for truth, result in zip(self._truths(rows), rows.output, strict=True):
            errors, words = word_errors(truth, result["text"])
            self._errors += errors
            self._words += words

    def value(self) -> float:
        return 100 * self._errors / max(self._words, 1)

    def _truths(self, rows: Rows) -> Iterable[str]:
        assert rows.labels is not None
        return map(str, rows.labels)


class WordErrorRateToSource(WordErrorRate):
    def _truths(self, rows: Rows) -> Iterable[str]:
        return (result["text"] for result in rows.source)
