"""Rows from CSV as spreadsheets save it, and from JSON Lines."""

import csv
import io
import itertools
import json
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from modelpress.api import InputError
from modelpress_plugins.sources.data.quoting import DelimitedText, detect_rows

_DELIMITERS = "\t,;|"
_LINES_ABOVE_HEADER = 20
_JSON_LINES = 'Write one on each line, as in {"text": "Fine.", "label": 1}.'


NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
"""With a decimal point or a decimal comma."""


class Table(NamedTuple):
    columns: list[str]
    """As `column_key` spells them."""
    rows: list[tuple[int, dict[str, Any]]]
    """Each with its line number, or its place in a JSON array."""
    notes: Sequence[str] = ()


def column_key(name: str) -> str:
    return " ".join(name.replace("_", " ").casefold().split())


def read_text(path: Path, encoding: str) -> str:
    try:
        text = path.read_text(encoding=encoding)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Name a text file.") from error
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"cannot decode {path} ({error}). Save it as UTF-8, or set data.encoding."
        ) from error
    if "\0" in text:
        raise InputError(f"{path} has NUL bytes. Save it as UTF-8 text, or set data.encoding.")
    return text


def read_table(
    path: Path,
    encoding: str,
    expected: Collection[str],
    quoted: bool | None,
    headless: Sequence[str] = (),
) -> Table:
    """`expected` are column keys that tell the header from a title above it.

    `headless` are the columns of a file that starts with a row: texts, and a number after them.
    """
    text = read_text(path, encoding)
    if not text.strip():
        raise InputError(f"{path} is empty. Give a header and a row for each sample.")
    if path.suffix.lower() in (".jsonl", ".ndjson", ".json") or text.lstrip().startswith("{"):
        return _json(text, path)
    return _delimited(text, path, expected, quoted, headless)


def _json(text: str, path: Path) -> Table:
    rows = []
    for number, record in _json_records(text, path):
        if not isinstance(record, tuple):
            raise InputError(f"{path}:{number} is not a JSON object. {_JSON_LINES}")
        keys = _check_distinct([column_key(key) for key, _ in record], f"{path}:{number}")
        rows.append((number, dict(zip(keys, (value for _, value in record), strict=True))))
    return Table(list(dict.fromkeys(key for _, row in rows for key in row)), rows)


def _json_records(text: str, path: Path) -> Iterator[tuple[int, Any]]:
    """Each line's value or, if the file is one array, its items. Objects are tuples of pairs."""
    is_array = text.lstrip().startswith("[")
    for number, line in enumerate([text] if is_array else text.split("\n"), start=1):
        try:
            value = json.loads(line, object_pairs_hook=tuple) if line.strip() else []
        except (ValueError, RecursionError) as error:
            where = f"{path}:{number + getattr(error, 'lineno', 1) - 1}"
            cause = getattr(error, "msg", error)
            raise InputError(f"{where} is not a JSON object ({cause}). {_JSON_LINES}") from error
        if is_array:
            yield from enumerate(value, start=1)
        elif line.strip():
            yield number, value


def _delimited(
    text: str, path: Path, expected: Collection[str], quoted: bool | None, headless: Sequence[str]
) -> Table:
    lines = io.StringIO(text).readlines()
    first_row = _find_first_row(lines, len(headless)) if headless else None
    start, delimiter = first_row or _find_header(lines, expected)
    source = DelimitedText(path, lines, start, delimiter, has_header=not first_row)
    rows, notes = detect_rows(source) if quoted is None else (source.rows(quoted), [])
    (line, _, header), *records = rows
    if first_row:
        header, records = list(headless), rows
    columns = _check_distinct([column_key(name) for name in header], f"{path}:{line}")
    width = max((place + 1 for place, name in enumerate(columns) if name), default=0)
    for line, _, cells in records:
        if any(cell.strip() for cell in cells[width:]):
            raise InputError(
                f"{path}:{line} has more fields than the {width} of line {start + 1}. Put quotes "
                f"around a text that contains {delimiter!r}."
            )
    return Table(
        [name for name in columns if name],
        [(line, dict(zip(columns, cells, strict=False))) for line, _, cells in records],
        notes,
    )


def _find_first_row(lines: Sequence[str], width: int) -> tuple[int, str] | None:
    """The line, from 0, and the delimiter, if the file starts with texts and then a number."""
    filled = (n for n, line in enumerate(lines) if line.strip() and not line.startswith("sep="))
    start = next(filled, 0)
    some = [line[:100_000] for line in lines[start : start + _LINES_ABOVE_HEADER]]
    # The comma comes last, as it may be a decimal comma.
    for delimiter, quoted in itertools.product("\t;|,", (True, False)):
        reader = csv.reader(
            some,
            delimiter=delimiter,
            quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
            skipinitialspace=True,
        )
        try:
            cells = [cell.strip() for cell in next(reader)]
        except csv.Error:  # A quotation mark that is not closed makes one huge cell.
            continue
        if len(cells) >= width and all(cells[:width]) and not any(cells[width:]):
            *texts, number = map(NUMBER.fullmatch, cells[:width])
            if number and not any(texts):
                return start, delimiter
    return None


def _find_header(lines: Sequence[str], expected: Collection[str]) -> tuple[int, str]:
    """The line, from 0, and the delimiter that give the most expected column names.

    `csv.Sniffer` cannot skip a title, and splits `text;label;price, net` at the comma.
    """
    filled = ((number, line) for number, line in enumerate(lines) if line.strip())
    choices = {}
    for number, line in itertools.islice(filled, _LINES_ABOVE_HEADER):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True))
            found = len({column_key(cell) for cell in cells}.intersection(expected))
            choices[number, delimiter] = (found, -number, len(cells))
    return max(choices, key=choices.__getitem__)


def _check_distinct(keys: list[str], where: str) -> list[str]:
    named = [key for key in keys if key]
    if len(set(named)) < len(named):
        twice = next(key for key in named if named.count(key) > 1)
        raise InputError(f"{where} names '{twice}' twice. Rename one.")
    return keys
