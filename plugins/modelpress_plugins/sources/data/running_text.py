"""Samples for a model that generates text: running text cut to length, or a table's rows."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from modelpress.api import AbstractModel, InputError, Samples, TaskHandler, Tokenizer, task_of
from modelpress_plugins.sources.data import TextOptions, text
from modelpress_plugins.sources.data.samples import ListedSamples
from modelpress_plugins.sources.data.tables import read_text

SUFFIXES = (".txt", ".text", ".md", ".rst", ".raw", ".tokens")
LARGEST_MB = 100
_CHARACTERS_AT_ONCE = 200_000


def load(options: TextOptions, model: AbstractModel) -> Samples:
    task = task_of(model)
    assert task.decoding is not None
    is_paired = bool(task.decoding.given(model.inputs, model.inputs))
    path = options.path
    if options.text_column or not (path.is_dir() or path.suffix.lower() in SUFFIXES):
        labelled = options.labelled and is_paired
        samples = text.load(options.model_copy(update={"labelled": labelled}), model)
        assert isinstance(samples, ListedSamples)
        texts = samples.raw[: options.limit]
        labels = samples.labels if is_paired else np.array(texts, object)
        return ListedSamples(texts, samples.prepare, labels, samples.notes)
    documents = (_read(file, options.encoding) for file in _files(path))
    pieces = (
        piece for x in documents for piece in (x.splitlines() if is_paired else _cut(x, task))
    )
    texts = list(itertools.islice(filter(str.strip, pieces), options.limit))
    if not texts:
        raise InputError(f"{path} holds no text. Give a file or folder that does.")
    # A text is its own label: each token is that of the position before it.
    labels = None if is_paired else np.array(texts, object)
    return ListedSamples(texts, text.text_encoder(model), labels)


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = (file for file in sorted(path.rglob("*")) if file.suffix.lower() in SUFFIXES)
    return [file for file in found if file.is_file() and not file.name.startswith(".")]


def _read(file: Path, encoding: str) -> str:
    if file.exists() and file.stat().st_size > LARGEST_MB * 10**6:
        raise InputError(f"{file} has over {LARGEST_MB} MB. A part of it is plenty: cut one out.")
    return read_text(file, encoding)


def _cut(document: str, task: TaskHandler) -> Iterator[str]:
    """At the borders of tokens. Only as much is tokenized as the samples take."""
    if not isinstance(task.tokenize, Tokenizer):
        raise InputError(
            "running text is cut by the model's tokenizer.json, and it has none. Save a tokenizer "
            "in its folder, or give a table with a `text` column."
        )
    assert task.decoding is not None
    length = min(task.options.sample_tokens, task.decoding.context)
    length -= len(task.tokenize.whole("").ids)
    stretch = max(_CHARACTERS_AT_ONCE, 100 * length)
    while document:
        offsets = task.tokenize.whole(document[:stretch], add_special_tokens=False).offsets
        # An offset may leave out the space that its token starts with.
        borders = [0, *(end for _, end in offsets[length - 1 :: length])]
        if len(document) <= stretch or len(borders) == 1:
            borders.append(min(stretch, len(document)))
        yield from (document[start:end] for start, end in itertools.pairwise(borders))
        document = document[borders[-1] :]
