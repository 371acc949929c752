"""A folder of audio clips."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from modelpress.api import (
    AbstractModel,
    Batch,
    Clip,
    InputError,
    Samples,
    TaskHandler,
    check_audio,
    task_of,
)
from modelpress_plugins.sources.data import transcripts
from modelpress_plugins.sources.data.audio_options import AudioOptions
from modelpress_plugins.sources.data.babble import babble
from modelpress_plugins.sources.data.image_files import counted, visible_files
from modelpress_plugins.sources.data.inputs import check_batch_axis, prepared
from modelpress_plugins.sources.data.samples import ListedSamples

TASK = "automatic-speech-recognition"

_READABLE = (".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".aif", ".aiff")
_UNREADABLE = (".m4a", ".aac", ".mp4", ".webm", ".wma", ".amr", ".3gp", ".mka")
"""Recordings in formats that are not decoded, which a user would not expect to be passed over."""
_STAND_IN = (
    "data.path is not set, so the samples are synthetic sounds that only resemble speech. They "
    "show that the builds work. For good calibration and for word error rates, give real clips."
)


@dataclass(kw_only=True)
class Clips(ListedSamples):
    """Hashes the files as they are, which is quicker than decoding them."""

    content: Callable[[Any], bytes]
    """From one of `raw` to the bytes that it is known by."""
    settings: str
    """What else decides a sample."""

    def digest(self, index: int) -> str:
        label = None if self.labels is None else self.labels[index]
        facts = f"{self.identity(index)} {label!r} {self.settings}"
        return hashlib.sha256(facts.encode()).hexdigest()

    def identity(self, index: int) -> str:
        return hashlib.sha256(self.content(self.raw[index])).hexdigest()


def load(options: AudioOptions, model: AbstractModel) -> Samples:
    check_batch_axis(model)
    task = task_of(model)
    if task.task.name != TASK:
        raise InputError(
            f"`uses: audio` needs a model with the task '{TASK}'. Set model.task to that, or give "
            "ready inputs with `uses: arrays`."
        )
    settings = f"{task.options!r}{model.inputs!r}"

    def read(items: Sequence[Path | Clip]) -> Batch:
        clips = list(map(task.read, items))
        inputs = prepared(task, clips, ", ".join(clip.name for clip in clips))
        return Batch(inputs).with_raw(clips)

    if options.path is None:
        sounds = Clips(
            range(options.sounds),
            lambda seeds: read(list(map(babble, seeds))),
            notes=[_STAND_IN],
            content=lambda seed: babble(seed).samples.tobytes(),
            settings=settings,
        )
        sounds.stand_in = True
        return sounds
    notes: list[str] = []
    texts = _listed(options.path, options, notes)
    paths = _readable(list(texts), task, options.skip_corrupt, notes)
    labels = None if None in texts.values() else np.array([texts[p] for p in paths], object)
    return Clips(paths, read, labels, notes, content=_bytes_of, settings=settings)


def _listed(path: Path, options: AudioOptions, notes: list[str]) -> dict[Path, str | None]:
    """Each clip with its text. Where there are tables, only the clips that they name."""
    if path.is_file() and path.suffix.lower() in (*_READABLE, *_UNREADABLE):
        raise InputError(f"{path} is a single clip. Set data.path to a folder of them.")
    root = path if path.is_dir() else path.parent
    files = [root / name for name in visible_files(root)]
    clips = [file for file in files if file.suffix.lower() in _READABLE]
    tables = [path] if path.is_file() else list(filter(transcripts.is_metadata, files))

    def names(some: Sequence[Path], noun: str) -> str:
        return counted([str(file.relative_to(root)) for file in some], noun)

    if tables and (options.labelled or path.is_file()):
        texts = transcripts.read_transcripts(tables, files, options, notes)
        if path.is_dir() and (loose := [clip for clip in clips if clip not in texts]):
            notes.append(f"left out {names(loose, 'clip')} that no row of {tables[0].name} names.")
        return texts
    others = [file for file in files if file.suffix.lower() in _UNREADABLE]
    if not clips:
        found = f"only {names(others or files, 'other file')}" if files else "it is empty"
        raise InputError(
            f"there are no clips in {root}: {found}. Set data.path to a folder of "
            f"{', '.join(_READABLE)} files, or leave it out to use synthetic sounds."
        )
    if others:
        notes.append(f"left out {names(others, 'file')} in a format that is not read. Use FLAC.")
    if options.labelled:
        notes.append(f"{root} has no metadata.csv with file_name and text, which wer needs.")
    return dict.fromkeys(clips)


def _readable(
    paths: Sequence[Path], task: TaskHandler, skip_corrupt: bool, notes: list[str]
) -> list[Path]:
    good, corrupt = [], []
    for path in paths:
        try:
            (task.read if skip_corrupt else check_audio)(path)
        except InputError as error:
            if not skip_corrupt:
                raise InputError(f"{error} Or set data.skip_corrupt to true.") from error
            corrupt.append(path.name)
        else:
            good.append(path)
    if not good:
        raise InputError(f"the data has only {counted(corrupt, 'corrupt clip')}. Replace them.")
    if corrupt:
        notes.append(f"skipped {counted(corrupt, 'corrupt clip')}.")
    return good


def _bytes_of(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError as error:
        raise InputError(f"cannot read the audio {path}: {error.strerror}.") from error
