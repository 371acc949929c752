"""Splitting delimited text into rows, when a quotation mark may be quoting or just text.

Spreadsheets quote a cell that holds a delimiter, a line break or a quotation mark. Tab-separated
files are often written with no quoting, and read as quoted, a text that starts with a quotation
mark swallows the rows up to the next. The file shows which it is, or else the user is told.

`csv` does all the parsing. Only the choice is made here: `csv.Sniffer` and CleverCSV always pick a
dialect and never say when they are in doubt, so they would merge such rows in silence.
"""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from modelpress.api import InputError

_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?")
_DOUBLED_QUOTES = re.compile(r'"[^"]*(""[^"]*)+"')
_WAY_OUT = "Set data.quoted to true if quotation marks enclose cells, or to false if they are text."


class Row(NamedTuple):
    line: int
    """Where it starts, from 1."""
    last_line: int
    cells: list[str]


@dataclass(frozen=True)
class DelimitedText:
    path: Path
    lines: Sequence[str]
    header: int
    """The header's index in `lines`."""
    delimiter: str
    has_header: bool = True
    """If not, `header` is the index of the first row."""

    def rows(self, quoted: bool) -> list[Row]:
        """The header, and each row that is not empty."""
        reader = csv.reader(
            self.lines[self.header :],
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=True,
        )
        rows: list[Row] = []
        line = self.header + 1
        try:
            for cells in reader:
                if not rows or any(cell.strip() for cell in cells):
                    rows.append(Row(line, self.header + reader.line_num, cells))
                line = self.header + reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f'{self.path}:{line} is not valid CSV ({error}). Close its quotes, and write " as '
                '"" inside them. If quotation marks are just text here, set data.quoted to false.'
            ) from error
        return rows

    def raw_lines(self, row: Row) -> list[list[str]]:
        """The cells of each of the row's lines, if quotation marks are text."""
        lines = self.lines[row.line - 1 : row.last_line]
        return [line.rstrip("\n").split(self.delimiter) for line in lines if line.strip()]


def detect_rows(text: DelimitedText) -> tuple[list[Row], list[str]]:
    """The rows, as the file seems to be written, and a warning if that is in doubt."""
    tabs = text.delimiter == "\t"  # A file of one column counts as tab-separated.
    try:
        rows = text.rows(quoted=True)
    except InputError:
        if not tabs:
            raise
        return _unquoted(text)
    if not any('"' in line for line in text.lines):
        return rows, []
    columns = _Columns(rows, text)
    suspects = {row.line: row for row in rows[text.has_header :] if columns.may_be_merged(row)}
    others = [row for row in rows if row.line not in suspects]
    needs_quotes = any(_needs_quotes(row, text) for row in others)
    # A writer that quotes cells would not have left a bare quotation mark.
    if tabs and not needs_quotes and any(_has_bare_quote(row, text) for row in rows):
        return _unquoted(text)
    if not suspects:
        return rows, []
    merged = [row for row in suspects.values() if columns.is_merged(row)]
    row = (merged or list(suspects.values()))[0]
    where, span = f"{text.path}:{row.line}", f"up to the one on line {row.last_line}"
    if needs_quotes or not merged:
        return rows, [
            f"{where}: all from a quotation mark {span} is read as one cell, but may be several. "
            + _WAY_OUT
        ]
    if not tabs:
        raise InputError(
            f"{where}: a quotation mark would swallow the rows {span}. Put quotes around such a "
            f'text, and write " as "" inside them. {_WAY_OUT}'
        )
    return text.rows(quoted=False), [
        f"{where}: a quotation mark would swallow the rows {span}, so the file is read as having "
        f"no quoting. {_WAY_OUT}"
    ]


def _unquoted(text: DelimitedText) -> tuple[list[Row], list[str]]:
    rows = text.rows(quoted=False)
    for row in rows:
        if any(_DOUBLED_QUOTES.fullmatch(cell) for cell in row.cells):
            return rows, [
                f"{text.path}:{row.line} has a quoted cell, but other quotation marks in the file "
                f"are not valid quoting, so all are kept as text. {_WAY_OUT}"
            ]
    return rows, []


def _needs_quotes(row: Row, text: DelimitedText) -> bool:
    special = [cell for cell in row.cells if '"' in cell or "\n" in cell or text.delimiter in cell]
    return bool(special) and not _raw_cells(row, text).issuperset(special)


def _has_bare_quote(row: Row, text: DelimitedText) -> bool:
    return any('"' in cell and cell in _raw_cells(row, text) for cell in row.cells)


def _raw_cells(row: Row, text: DelimitedText) -> set[str]:
    return {cell.lstrip(" ") for cells in text.raw_lines(row) for cell in cells}


class _Columns:
    """What the columns hold, which tells a swallowed row from a line of a long text."""

    def __init__(self, rows: Sequence[Row], text: DelimitedText) -> None:
        header, body = rows[0], rows[text.has_header :]
        self._text = text
        self._width = max((i + 1 for i, name in enumerate(header.cells) if name.strip()), default=1)
        self._spaced = f"{text.delimiter} " in text.lines[text.header]
        self._values = [
            {row.cells[i].strip() for row in body if len(row.cells) >= self._width} - {""}
            for i in range(self._width)
        ]
        self._numeric = [bool(v) and all(map(_NUMBER.fullmatch, v)) for v in self._values]

    def may_be_merged(self, row: Row) -> bool:
        """Whether most of the row's lines could be rows, or its quotes hide a cell it lacks."""
        if row.line == row.last_line and len(row.cells) >= self._width:
            return False
        lines = self._text.raw_lines(row)
        if len(lines) == 1:
            return len(lines[0]) >= self._width and self._could_be_row(lines[0])
        return sum(map(self._could_be_row, lines)) > len(lines) / 2

    def is_merged(self, row: Row) -> bool:
        """Whether its lines are all whole rows, with numbers or labels where others have them."""
        lines = self._text.raw_lines(row)
        whole = all(len(cells) >= self._width > 1 and self._could_be_row(cells) for cells in lines)
        # One such line proves nothing: it may hold the row's own label.
        return whole and sum(map(self._has_usual_value, lines)) >= min(len(lines), 2)

    def _has_usual_value(self, cells: Sequence[str]) -> bool:
        columns = zip(cells, self._numeric, self._values, strict=False)
        return any(numeric or cell.strip() in values for cell, numeric, values in columns)

    def _could_be_row(self, cells: Sequence[str]) -> bool:
        if len(cells) < min(self._width, 2) or any(map(str.strip, cells[self._width :])):
            return False
        for place, cell in enumerate(cells[: self._width]):
            if not (value := cell.strip()) or value in self._values[place]:
                continue
            if self._numeric[place]:
                if not _NUMBER.fullmatch(value):
                    return False
            elif place and cell[0] == " " and self._text.delimiter != "\t" and not self._spaced:
                return False  # The comma of a sentence.
        return True
