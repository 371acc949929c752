"""Sentences, and their labels, from a table."""

import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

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
from modelpress_plugins.sources.data.tables import NUMBER, Table, column_key, read_table

_TEXT = ("text", "sentence")
_LABEL = ("label", "labels", "class", "target")
_WITHHELD = {"", "-1"}
"""What test sets have in place of their labels."""

_EMBEDDING, _RANKING = "feature-extraction", "text-ranking"


class _Columns(NamedTuple):
    """The usual names of the columns, best first, as `column_key` spells them."""

    text: Sequence[str] = _TEXT
    pair: Sequence[str] = ()
    label: Sequence[str] = _LABEL


_COLUMNS = {
    _EMBEDDING: _Columns(
        ("sentence1", "sentence 1", "sentence a", "text1", "text 1", "text a", *_TEXT),
        ("sentence2", "sentence 2", "sentence b", "text2", "text 2", "text b"),
        ("score", "similarity", "similarity score", *_LABEL),
    ),
    _RANKING: _Columns(
        ("query", "question", "sentence1", *_TEXT),
        ("passage", "document", "context", "paragraph", "sentence2", *_TEXT, "answer"),
        ("relevance", *_LABEL, "score"),
    ),
}
"""For the tasks whose table has two texts and a number. It needs no header."""


Encode = Callable[[Sequence[Any]], Batch]


def text_encoder(model: AbstractModel) -> Encode:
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
    task = task_of(model).task.name
    usual, given = _COLUMNS.get(task, _Columns()), [column_key(name) for name in named if name]
    expected = {*usual.text, *usual.pair, *usual.label, *given}
    headless = [names[0] for names in usual] if usual.pair and not given else []
    table = read_table(options.path, options.encoding, expected, options.quoted, headless)
    label = _column(table, options, "label_column", usual.label, given)
    text = _column(table, options, "text_column", usual.text, given)
    pair = _column(table, options, "pair_column", usual.pair, [*given, text])
    notes = list(table.notes)
    if text is None:
        others = [name for name in table.columns if name not in (label, pair)]
        if label is None or len(others) != 1 or not _has_words(table, others[0]):
            keys = "data.text_column" + " and data.pair_column" * bool(usual.pair)
            raise InputError(
                f"{options.path} has no column called {usual.text[0]} or {usual.text[-1]}; its "
                f"header is {', '.join(table.columns):.200}. Set {keys}, or add a header."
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
    if usual.pair:
        scores = _scores(table, label, options, task, notes) if options.labelled else None
        if pair is None:
            if task == _RANKING:
                notes.append(f"{options.path} has no passages to rank; see data.pair_column.")
            return ListedSamples(texts, encode, scores, notes)
        return (_ranked if task == _RANKING else _compared)(texts, encode, scores, notes)
    labels = _labels(table, label, options, model, notes) if options.labelled else None
    return ListedSamples(texts, encode, labels, notes)


def _ranked(
    pairs: list[tuple[str, str]], encode: Encode, relevance: Array | None, notes: list[str]
) -> Samples:
    """A sample for each row, and a group for each query."""
    samples, numbers = ListedSamples(pairs, encode, relevance, notes), dict[str, int]()
    samples.groups = [numbers.setdefault(query, len(numbers)) for query, _ in pairs]
    return samples


def _compared(
    pairs: list[tuple[str, str]], encode: Encode, scores: Array | None, notes: list[str]
) -> Samples:
    """A sample for each text, so that any batch size suits. Its label is [score, pair]."""
    groups = np.arange(len(pairs)).repeat(2)
    labels = None if scores is None else np.stack([scores.repeat(2), groups], axis=1)
    samples = ListedSamples([text for pair in pairs for text in pair], encode, labels, notes)
    samples.groups = groups.tolist()
    return samples


def _column(
    table: Table,
    options: TextOptions,
    option: str,
    usual: Sequence[str],
    taken: Sequence[str | None],
) -> str | None:
    if (name := getattr(options, option)) is None:
        return next((name for name in usual if name in table.columns and name not in taken), None)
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


def _scores(
    table: Table, column: str | None, options: TextOptions, task: str, notes: list[str]
) -> Array | None:
    """Numbers, `true` and `false`, or names that `data.classes` gives a number."""
    if column is None or {_written(row.get(column)) for _, row in table.rows} <= _WITHHELD:
        metric = "ndcg10" if task == _RANKING else "spearman"
        notes.append(f"{options.path} has no scores, which {metric} needs; see data.label_column.")
        return None
    names = {"true": 1, "false": 0} | {key.casefold(): n for key, n in options.classes.items()}
    cells = list(_cells(table, column, options))
    written = [str(names.get(cell.casefold(), cell)) for cell, _ in cells]
    if not any(re.match(r"[-+.,]*\d", cell) for cell in written):
        notes.append(
            f"{options.path}: '{column}' holds names, not scores, and is ignored. To use it, give "
            "each name a number in data.classes."
        )
        return None
    scores = [float(x.replace(",", ".")) if NUMBER.fullmatch(x) else math.nan for x in written]
    for score, (cell, where) in zip(scores, cells, strict=True):
        if not math.isfinite(score):
            raise InputError(f"{where}: '{column}' is '{cell:.60}', not a number. Fix the row.")
        if score < 0 and task == _RANKING:
            raise InputError(
                f"{where}: '{column}' is {cell}, and nDCG takes no relevance below 0. Write 0 for "
                "a passage that is not relevant, or set data.labelled to false."
            )
    return np.array(scores)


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
