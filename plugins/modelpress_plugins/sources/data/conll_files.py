"""Sentences of tagged words, from CoNLL's columns or from JSON Lines."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from modelpress.api import InputError, split_tag
from modelpress_plugins.sources.data.span_files import checked_text, is_json, json_records
from modelpress_plugins.sources.data.span_options import ConllOptions
from modelpress_plugins.sources.data.tables import column_key

TOKEN_KEYS = ("tokens", "words")
_TAG_KEYS = ("ner tags", "tags", "labels", "ner", "label")

_WORD_NUMBER = re.compile(r"\d+([-.]\d+)?")
"""CoNLL-U also numbers contractions, as 1-2, and words that are not in the text, as 1.1."""
_METADATA = re.compile(r"# [\w. ]+ = ")

Line = tuple[int, list[str]]


class Sentence(NamedTuple):
    words: list[str]
    tags: list[Any] | None
    """As the file has them: names or numbers."""
    places: list[str]
    """Where each word stands, for errors."""


def read_sentences(text: str, options: ConllOptions, types: Collection[str]) -> list[Sentence]:
    """`types` are the model's, in lower case. They tell its tags from other columns."""
    if is_json(text, options.path):
        records = json_records(text, options.path)
        sentences = [_from_json(record, where, options) for where, record in records]
        return [sentence for sentence in sentences if sentence.words]
    return _from_columns(text, options, types)


def is_tag(cell: str) -> bool:
    prefix, kind = split_tag(cell)
    return bool(cell) and bool(prefix or not kind)


def _from_json(record: dict[str, Any], where: str, options: ConllOptions) -> Sentence:
    words = _value(record, options.token_column, TOKEN_KEYS, where, "token_column")
    if not isinstance(words, list):
        raise InputError(
            f"{where} has no list of `tokens`. Give one, or name its key in data.token_column."
        )
    tags = None
    if options.labelled:
        tags = _value(record, options.tag_column, _TAG_KEYS, where, "tag_column")
    if tags is not None and (not isinstance(tags, list) or len(tags) != len(words)):
        found = f"{len(tags)} tags" if isinstance(tags, list) else "no list of tags"
        raise InputError(f"{where} has {len(words)} tokens and {found}. Give one tag for each.")
    # Some tokenizers make a token of a space or a line break, which a model never sees.
    kept = [n for n, word in enumerate(words) if not isinstance(word, str) or word.strip()]
    return Sentence(
        [checked_text(words[n], f"token {n + 1}", where) for n in kept],
        None if tags is None else [tags[n] for n in kept],
        [f"{where}, token {n + 1}" for n in kept],
    )


def _value(
    record: dict[str, Any], given: int | str | None, usual: Sequence[str], where: str, option: str
) -> Any:
    if given is None:
        return next((record[key] for key in usual if key in record), None)
    if (key := column_key(str(given))) not in record:
        raise InputError(
            f"{where} has no '{given}', only {', '.join(record):.200}. Correct data.{option}."
        )
    return record[key]


def _from_columns(text: str, options: ConllOptions, types: Collection[str]) -> list[Sentence]:
    lines = _cells(text)
    plain = [cells for _, cells in lines if cells and not cells[0].startswith("#")]
    if not plain:
        return []
    width = Counter(map(len, plain)).most_common(1)[0][0]
    is_numbered = width > 2 and all(_WORD_NUMBER.fullmatch(cells[0]) for cells in plain)
    token = _position(options, "token_column", width)
    token = int(is_numbered) if token is None else token
    tag = _position(options, "tag_column", width)
    if tag is None:
        tag = _tag_column(plain, range(token + 1, width), types)
    seen = {cells[tag] for cells in plain if tag is not None and tag < len(cells)}

    def is_word(cells: list[str]) -> bool:
        """A line that starts with # is a comment, unless it is a tagged word such as a hashtag."""
        if not cells[0].startswith("#"):
            return not is_numbered or cells[0].isdigit()
        if is_numbered or len(cells) != width or _METADATA.match(" ".join(cells)):
            return False
        return tag is None or cells[tag] in seen or is_tag(cells[tag])

    sentences = []
    for block in _blocks(lines):
        rows = [(f"{options.path}:{number}", cells) for number, cells in block if is_word(cells)]
        for where, cells in rows:
            if len(cells) != width or not cells[token]:
                raise InputError(
                    f"{where} has {sum(map(bool, cells))} filled column(s), and most lines have "
                    f"{width}. Fix it. If a word has a space in it, separate the columns by tabs."
                )
        if rows:
            tags = None if tag is None or not options.labelled else [c[tag] for _, c in rows]
            sentences.append(Sentence([c[token] for _, c in rows], tags, [at for at, _ in rows]))
    return sentences


def _cells(text: str) -> list[Line]:
    """Split at tabs if most lines have one, and else at spaces. A document's start is a break."""
    lines = [line.rstrip(" \t") for line in text.split("\n")]
    filled = [line for line in lines if line.strip() and not line.startswith("#")]
    tabs = 2 * sum("\t" in line.lstrip() for line in filled) > len(filled)
    separator = re.compile(r" *\t[ \t]*" if tabs else r"[ \t]+")
    return [
        (number, [] if is_break else separator.split(line.lstrip(" " if tabs else " \t")))
        for number, line in enumerate(lines, start=1)
        for is_break in [not line.strip() or line.lstrip().upper().startswith("-DOCSTART-")]
    ]


def _blocks(lines: Sequence[Line]) -> Iterator[list[Line]]:
    groups = itertools.groupby(lines, key=lambda line: bool(line[1]))
    return (list(block) for is_filled, block in groups if is_filled)


def _position(options: ConllOptions, option: str, width: int) -> int | None:
    if (given := getattr(options, option)) is None:
        return None
    if not isinstance(given, int) or given > width:
        raise InputError(
            f"data.{option} is {given!r}, and the columns of {options.path} have no names. Give a "
            f"number from 1 to {width}."
        )
    return given - 1


def _tag_column(rows: Sequence[list[str]], columns: range, types: Collection[str]) -> int | None:
    """The column with most of the model's types, or else the last that is most like tags."""

    def likeness(column: int) -> tuple[int, int, int]:
        cells = Counter(row[column] for row in rows if column < len(row))
        known = sum(n for cell, n in cells.items() if split_tag(cell)[1].casefold() in types)
        return known, sum(n for cell, n in cells.items() if is_tag(cell)), column

    return max(columns, key=likeness, default=None)
