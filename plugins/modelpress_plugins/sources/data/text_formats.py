"""The data source `text`: a table, or the format of the model's task if the file is in it."""

import contextlib
import itertools
import re
from collections.abc import Callable
from typing import Any

from modelpress.api import AbstractModel, InputError, Samples, task_of
from modelpress_plugins.sources.data import TextOptions, conll, running_text, squad, text
from modelpress_plugins.sources.data.conll_files import TOKEN_KEYS, is_tag
from modelpress_plugins.sources.data.span_files import is_json, json_records
from modelpress_plugins.sources.data.span_options import ConllOptions, SquadOptions
from modelpress_plugins.sources.data.tables import column_key, read_text

_CONLL_SUFFIXES = (".conll", ".conllu", ".iob", ".iob2", ".bio", ".bioes", ".bmes")
_SNIFFED_LINES = 100
_GENERATION = "text-generation"


def load(options: TextOptions, model: AbstractModel) -> Samples:
    task = task_of(model).task.name
    if options.limit and task != _GENERATION:
        raise InputError(f"data.limit is for {_GENERATION}. Remove it, and shorten the file.")
    return _BY_TASK.get(task, text.load)(options, model)


def _for_tagging(options: TextOptions, model: AbstractModel) -> Samples:
    content = read_text(options.path, options.encoding)
    if is_json(content, options.path):
        keys = [column_key(options.text_column)] if options.text_column else TOKEN_KEYS
        record = _first_record(content, options)
        is_tagged = any(isinstance(record.get(key), list) for key in keys)
    else:
        is_tagged = options.path.suffix.lower() in _CONLL_SUFFIXES or _has_tags(content, options)
    if not is_tagged:
        return _unlabelled_table(options, model)
    # A list of `classes` arrives as each name with its position.
    numbered = {to: name for name, to in options.classes.items() if isinstance(to, int)}
    given = ConllOptions.model_construct(
        path=options.path,
        token_column=options.text_column,
        tag_column=options.label_column,
        tags=tuple(numbered.get(number, "") for number in range(max(numbered, default=-1) + 1)),
        classes={name: to for name, to in options.classes.items() if isinstance(to, str)},
        labelled=options.labelled,
        encoding=options.encoding,
    )
    return conll.load(given, model)


def _for_answering(options: TextOptions, model: AbstractModel) -> Samples:
    content = read_text(options.path, options.encoding)
    if options.text_column or options.pair_column:
        return _unlabelled_table(options, model)
    if not is_json(content, options.path):
        if {"question", "context"} <= _header(content):
            columns = {"text_column": "question", "pair_column": "context"}
            options = options.model_copy(update=columns)
        return _unlabelled_table(options, model)
    record = _first_record(content, options)
    if record and (record.keys() & {"text", "sentence"} or not squad.is_squad(record)):
        return _unlabelled_table(options, model)
    shared = {key: getattr(options, key) for key in SquadOptions.model_fields}
    return squad.load(SquadOptions.model_construct(**shared), model)


def _unlabelled_table(options: TextOptions, model: AbstractModel) -> Samples:
    """One label for a whole text is of no use to these tasks."""
    return text.load(options.model_copy(update={"labelled": False}), model)


def _first_record(content: str, options: TextOptions) -> dict[str, Any]:
    with contextlib.suppress(InputError, StopIteration):  # The format's reader names the fault.
        return next(json_records(content, options.path))[1]
    return {}


def _header(content: str) -> set[str]:
    first = content.lstrip().partition("\n")[0]
    return {column_key(cell.strip('" ')) for cell in re.split("[\t,;|]", first)}


def _has_tags(content: str, options: TextOptions) -> bool:
    """Whether there is no header, and nearly every line has a tag after its first word."""
    if options.text_column or {"text", "sentence"} & _header(content):
        return False
    rows = (line.split() for line in content.split("\n") if line.strip() and line[0] != "#")
    tagged = [any(map(is_tag, row[1:])) for row in itertools.islice(rows, _SNIFFED_LINES)]
    return sum(tagged) > 0.8 * len(tagged)


_BY_TASK: dict[str, Callable[[TextOptions, AbstractModel], Samples]] = {
    "token-classification": _for_tagging,
    "question-answering": _for_answering,
    _GENERATION: running_text.load,
}
