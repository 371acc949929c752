"""Whisper's timestamps, which stand in pairs around each segment of text."""

import itertools
from collections.abc import Sequence

import numpy as np

from modelpress.api import Array
from modelpress_plugins.tasks.speech import WhisperSettings

FRAMES_PER_TIMESTAMP = 2


def apply_timestamp_rules(scores: Array, written: Sequence[int], model: WhisperSettings) -> None:
    """Rule out, in place, the tokens that cannot follow those written since the prompt."""
    zero = model.no_timestamps + 1
    scores[model.no_timestamps] = -np.inf
    if not written:
        scores[:zero] = -np.inf
        if model.latest_first_timestamp is not None:
            scores[zero + model.latest_first_timestamp + 1 :] = -np.inf
        return
    latest = next((token for token in reversed(written) if token >= zero), zero - 1)
    if written[-1] < zero:  # Within a segment, which must end later than it began.
        scores[zero : latest + 1] = -np.inf
    elif len(written) > 1 and written[-2] < zero:  # After one: the next begins, or nothing does.
        scores[: model.end] = scores[zero:latest] = -np.inf
    else:
        scores[zero:] = -np.inf
    if np.logaddexp.reduce(scores[zero:]) > scores[:zero].max():
        scores[:zero] = -np.inf


def whole_segments(written: list[int], model: WhisperSettings) -> tuple[list[int], int | None]:
    """The tokens to keep of a window and, if it cut a segment short, the frame to go on from."""
    zero = model.no_timestamps + 1
    are_times = [token >= zero for token in written]
    ends = [place for place, pair in enumerate(itertools.pairwise(are_times)) if all(pair)]
    if not ends or are_times[-2:] == [False, True]:
        return written, None
    return written[: ends[-1]], (written[ends[-1]] - zero) * FRAMES_PER_TIMESTAMP
