"""Decoding audio however it was saved, to one channel at the rate that a model takes."""

import io
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from modelpress.errors import InputError
from modelpress.serving.specs import Array

MAX_HOURS = 4

_RATES = range(1_000, 768_001)
_BLOCK = 1 << 16
_UNKNOWN_LENGTH = 1 << 62
"""A stream's header may not tell its length, and libsndfile then gives more frames than this."""
_LOUDEST = 16
"""Floats may overshoot 1 a little. Far beyond that, they are integers that were not scaled."""
_MOST_CHANNELS = 64
_MORE_AUDIO = {
    "MP3": re.compile(rb"(TAG.{125})?(ID3|\xff[\xe0-\xff]).{4096}", re.DOTALL),
    "OGG": re.compile(rb".*OggS", re.DOTALL),
}
"""libsndfile stops early, without an error, in files that were joined, and in an MP3 of variable
bit rate that has no length in its header. The unread bytes then start like this."""


@dataclass(frozen=True, eq=False)
class Clip:
    """Audio, ready for a task."""

    name: str
    """Its path, or another way to find it."""
    samples: Array
    """One channel of float32, with full scale at 1."""
    rate: int
    """Samples per second."""

    @property
    def seconds(self) -> float:
        """How long it lasts."""
        return len(self.samples) / self.rate


class UnreadableAudio(InputError):
    def __init__(self, name: str, cause: str, way_out: str = "Replace or remove it") -> None:
        super().__init__(f"cannot read the audio {name}: {cause}. {way_out}.")


def read_audio(source: Any, rate: int) -> Clip:
    """As one channel at `rate`. Any fault raises `InputError`.

    `source` is a path, a file's bytes, an array that is at `rate` already, a tuple of an array and
    its rate, or a mapping with `sampling_rate` and `array` or `raw`.
    """
    if isinstance(source, str | os.PathLike | bytes):
        with _opened(source) as (file, raw, name):
            reads = (file.read(_BLOCK, "float32", always_2d=True) for _ in itertools.count())
            clip = _clip(name, itertools.takewhile(len, reads), file.samplerate, rate)
            if (more := _MORE_AUDIO.get(file.format)) and more.match(raw.read(_BLOCK)):
                cause = f"it goes on after the {clip.seconds:.1f} s that its header tells of"
                raise UnreadableAudio(name, cause, "Save it again, as with ffmpeg")
            return clip
    name, given = "that was passed", rate
    if isinstance(source, Clip):
        name, source, given = source.name, source.samples, source.rate
    elif isinstance(source, Mapping) and "sampling_rate" in source:
        source, given = source.get("array", source.get("raw")), source["sampling_rate"]
    elif isinstance(source, tuple) and len(source) == 2:
        source, given = source
    return _clip(name, [_frames(source, name)], given, rate)


def check_audio(path: Path) -> None:
    """Raise `InputError` for a bad header, or for a clip that it shows to be empty or too long."""
    with _opened(path):
        pass


@contextmanager
def _opened(source: str | os.PathLike[str] | bytes) -> Iterator[tuple[Any, BinaryIO, str]]:
    """The `SoundFile`, the bytes under it, and its name for errors."""
    import soundfile  # Only speech models pay for it.

    class Stream(soundfile.SoundFile):
        def seekable(self) -> bool:
            return False  # Or each read ends in a seek, which garbles the next frames of an MP3.

    name = f"of {len(source):,} bytes" if isinstance(source, bytes) else f"{source!s:.4096}"
    if not isinstance(source, bytes) and not os.path.isfile(source):  # noqa: PTH113 - never raises
        raise UnreadableAudio(name, "it is missing or not a regular file", "Check the path")
    try:
        # As a file object, since soundfile would choose the format by a path's extension.
        with (
            io.BytesIO(source) if isinstance(source, bytes) else _unnamed(Path(source)) as raw,
            Stream(raw) as file,
        ):
            if file.frames < _UNKNOWN_LENGTH:
                _check_length(name, file.frames / file.samplerate)
            yield file, raw, name
    except OSError as error:
        raise UnreadableAudio(name, str(error.strerror)) from error
    except soundfile.LibsndfileError as error:
        cause = f"it is corrupt, or in another format ({error.error_string.rstrip('. ')})"
        raise UnreadableAudio(name, cause, "Save it as WAV, FLAC, MP3 or Ogg") from error


def _unnamed(path: Path) -> io.BufferedReader:
    return io.BufferedReader(io.FileIO(os.open(path, os.O_RDONLY)))


def _frames(source: Any, name: str) -> Array:
    """Floats of the shape [frame, channel]."""
    try:
        array = np.asarray(source)
    except ValueError:  # Its rows differ in length.
        array = np.array(None)
    is_pcm = array.dtype in (np.int16, np.int32)
    if array.ndim not in (1, 2) or not (is_pcm or array.dtype.kind == "f"):
        raise InputError(
            "the model takes audio as a path, a file's bytes, an array of floats, int16 or int32, "
            f"or a tuple of such an array and its rate, not {source!r:.60}."
        )
    _check_length(name, min(array.size, 1))
    frames = array.reshape(len(array), -1)
    frames = frames.T if frames.shape[0] < frames.shape[1] else frames
    if frames.shape[1] > _MOST_CHANNELS:
        cause = f"its shape {list(array.shape)} has no axis of up to {_MOST_CHANNELS} channels"
        raise UnreadableAudio(name, cause, "Give several clips as a list")
    return frames.astype(np.float32) / (-float(np.iinfo(array.dtype).min) if is_pcm else 1)


def _clip(name: str, blocks: Iterable[Array], given: Any, rate: int) -> Clip:
    import soxr

    if not (isinstance(given, Real) and _RATES[0] <= float(given) <= _RATES[-1]):
        cause = f"its rate is {given!r:.40}, and not {_RATES[0]:,} to {_RATES[-1]:,} Hz"
        raise UnreadableAudio(name, cause, "Correct it")
    resampler = None if given == rate else soxr.ResampleStream(float(given), rate, 1)
    parts, seconds = [], 0.0
    for block in blocks:
        _check_length(name, seconds := seconds + len(block) / float(given))
        if not (peak := np.abs(block).max()) <= _LOUDEST:
            cause = f"it has a sample of {peak:.6g}"
            raise UnreadableAudio(name, cause, "Scale the samples to lie between -1 and 1")
        mono = block.mean(axis=1)
        parts.append(mono if resampler is None else resampler.resample_chunk(mono))
    if resampler is not None:
        parts.append(resampler.resample_chunk(np.zeros(0, np.float32), last=True))
    _check_length(name, sum(map(len, parts)) / rate)
    return Clip(name, np.concatenate(parts), rate)


def _check_length(name: str, seconds: float) -> None:
    if not seconds:
        raise UnreadableAudio(name, "it has no samples")
    if seconds > MAX_HOURS * 3600:
        raise UnreadableAudio(name, f"it lasts over the limit of {MAX_HOURS} hours", "Split it")
