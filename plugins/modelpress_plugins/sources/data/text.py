"""Sentences, and their labels, from a table."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from modelpress.api import AbstractModel, Array, Batch, Code, InputError, Samples, suggest, task_of
from modelpress_plugins.sources.data import TextOptions
from modelpress_plugins.sources.data.classes import class_indices
from modelpress_plugins.sources.data.inputs import (
    check_batch_axis,
    prepared,
    stack,
    user_preprocessing,
)
from modelpress_plugins.sources.data.labels import LabelChecker
from modelpress_plugins.sources.data.samples import ListedSamples
from modelpress_plugins.sources.data.tables import Table, column_key, read_table

_TEXT = ("text", "sentence")
_LABEL = ("label", "labels", "class", "target")
_WITHHELD = {"", "-1"}
"""What test sets have in place of their labels."""


def text_encoder(model: AbstractModel) -> Callable[[Sequence[Any]], Batch]:
    code, task = model.preprocess, task_of(model)
    function = user_preprocessing(code, model) if isinstance(code, Code) else None

    def encode(texts: Sequence[Any]) -> Batch:
        if function is None:
            inputs = prepared(task, texts, f"the batch of {texts[0]!r:.60}")
        else:
            inputs = stack([function(text, f"{text!r:.60}") for text in texts], str(code))
        return Batch(inputs).with_raw(texts)

    return encode


def load(options: TextOptions, model: AbstractModel) -> Samples:
    check_batch_axis(model)
    encode = text_encoder(model)
    named = (options.text_column, options.pair_column, options.label_column)
    expected = {*_TEXT, *_LABEL, *(column_key(name) for name in named if name)}
    table = read_table(options.path, options.encoding, expected, options.quoted)
    label = _column(table, options, "label_column", _LABEL)
    pair = _column(table, options, "pair_column", ())
    text = _column(table, options, "text_column", _TEXT)
    notes = list(table.notes)
    if text is None:
        others = [name for name in table.columns if name not in (label, pair)]
        if label is None or len(others) != 1 or not _has_words(table, others[0]):
            raise InputError(
                f"{options.path} has no column called text or sentence; its header is "
                f"{', '.join(table.columns):.200}. Set data.text_column, or add a header."
            )
        text = others[0]
        notes.append(
            f"{options.path}: '{text}' is taken as the text, as data.text_column is unset."
        )
    if not table.rows:
        raise InputError(f"{options.path} has a header and no rows. Add some.")
    texts: list[Any] = [cell for cell, _ in _cells(table, text, options)]
    if pair is not None:
        texts = list(zip(texts, (cell for cell, _ in _cells(table, pair, options)), strict=True))
    if not isinstance(model.preprocess, Code):
        encode(texts[:1])  # A missing tokenizer is named before any complaint about the labels.
    labels = _labels(table, label, options, model, notes) if options.labelled else None
    return ListedSamples(texts, encode, labels, notes)


def _column(table: Table, options: TextOptions, option: str, usual: Sequence[str]) -> str | None:
    if (name := getattr(options, option)) is None:
        return next((name for name in usual if name in table.columns), None)
    if column_key(name) not in table.columns:
        hint = suggest(column_key(name), table.columns)
        raise InputError(f"{options.path} has no column '{name}' (data.{option}). {hint}")
    return column_key(name)


def _has_words(table: Table, column: str) -> bool:
    """Whether a column could be the texts, and is not a row number or a date."""
    return any(char.isalpha() for _, row in table.rows for char in _written(row.get(column)))


def _labels(
    table: Table, column: str | None, options: TextOptions, model: AbstractModel, notes: list[str]
) -> Array | None:
    if column is None or {_written(row.get(column)) for _, row in table.rows} <= _WITHHELD:
        notes.append(
            f"{options.path} has no labels, which top-1 and the like need; see data.label_column."
        )
        return None
    cells = _cells(table, column, options)
    if (checker := LabelChecker(model)).kind != "class":
        return np.concatenate([checker.of_text(cell, where) for cell, where in cells])
    named = ((name, f"the label '{name}' at {where}") for name, where in cells)
    return class_indices(named, model, options.classes, notes)


def _cells(table: Table, column: str, options: TextOptions) -> Iterator[tuple[str, str]]:
    """Each row's text in this column, and its file and line."""
    for line, row in table.rows:
        value, where = row.get(column), f"{options.path}:{line}"
        if isinstance(value, list | tuple):
            fault = "is a list or an object"
        elif not (cell := _written(value)):
            fault = "is empty"
        elif re.search("[\ud800-\udfff]", cell):
            fault = "has half of a Unicode character, as left by cutting a text short"
        else:
            yield cell, where
            continue
        raise InputError(f"{where}: '{column}' {fault}. Fix or remove the row.")


def _written(value: Any) -> str:
    if isinstance(value, str):
        return value.strip()
    return "" if value is None else json.dumps(value)
