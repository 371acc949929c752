import numpy as np
import pytest

from modelpress.api import Rows, Tally, installed_metrics
from modelpress_plugins.tasks.speech.metrics import word_errors


@pytest.mark.parametrize(
    ("truth", "heard", "expected"),
    [
        ("the cat sat on the mat", "the bat sat the mat down", (3, 6)),
        ("MISTER HALE WON'T PAY TWENTY TWO", " Mr. Hale won\u2019t pay 22!", (0, 6)),
        ("the colour grey", "the color gray", (0, 3)),
        ("Où est-il ?", "ou est il", (1, 3)),
        ("Où est-il ?", "ou\u0300 est il", (0, 3)),
        ("मेरा नाम", "मेरी नाम", (1, 2)),
        ("今天很好。", "今天 不好", (1, 4)),
        ("two words", "", (2, 2)),
        ("", "some words", (2, 0)),
        ("", "", (0, 0)),
    ],
)
def test_errors_are_counted_between_normalized_words(truth, heard, expected):
    assert word_errors(truth, heard) == expected


def test_a_rate_is_of_all_words_and_not_a_mean_over_clips():
    tally = Tally(installed_metrics()[name] for name in ("wer", "wer_to_source"))
    for label, source, output in [("a b c d e f g", "a b c d e f", "a b c d e f"), ("x", "x", "y")]:
        sides = (np.array([{"text": text}]) for text in (output, source))
        tally.add(Rows(*sides, np.array([label], object), np.zeros(1, int)))
    assert tally.values() == pytest.approx({"wer": 25, "wer_drop": 12.5, "wer_to_source": 100 / 7})
