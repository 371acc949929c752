"""The tables that name audio files and give their texts, as in Hugging Face's audio folders."""

import os
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any

from modelpress.api import InputError, suggest
from modelpress_plugins.sources.data.audio_options import AudioOptions
from modelpress_plugins.sources.data.tables import column_key, read_table

_FILE = ("file name", "filename", "file", "path", "audio filepath", "audio")
_TEXT = ("text", "transcription", "transcript", "sentence")


def is_metadata(path: Path) -> bool:
    return path.name.lower() in ("metadata.csv", "metadata.tsv", "metadata.jsonl")


def read_transcripts(
    tables: Sequence[Path], files: Sequence[Path], options: AudioOptions, notes: list[str]
) -> dict[Path, str | None]:
    """Each clip's text, in the order of their paths. All are None if the tables have no texts."""
    spellings: dict[str, list[Path]] = {}
    for file in files:
        spellings.setdefault(_loosely(file), []).append(file)
    rows: dict[Path, tuple[str, str]] = {}
    for table in tables:
        for name, text, where in _rows(table, options, notes):
            if (clip := _file(table.parent, name, spellings, where)) in rows:
                raise InputError(f"{where} names '{name}', as does {rows[clip][1]}. Remove one.")
            rows[clip] = text, where
    without = [where for text, where in rows.values() if not text]
    if options.labelled and len(without) == len(rows):
        notes.append(f"{tables[0]} has no texts, which wer needs; see data.text_column.")
    elif options.labelled and without:
        raise InputError(f"{without[0]} has no text. Give one, or remove the row.")
    return {
        clip: rows[clip][0] if options.labelled and not without else None for clip in sorted(rows)
    }


def _rows(path: Path, options: AudioOptions, notes: list[str]) -> Iterator[tuple[str, str, str]]:
    """Each row's file name, its text, and its own file and line."""
    wanted = [column_key(options.text_column)] if options.text_column else _TEXT
    table = read_table(path, options.encoding, {*_FILE, *wanted}, options.quoted)
    notes += table.notes
    file, text = (next((c for c in names if c in table.columns), None) for names in (_FILE, wanted))
    if file is None:
        raise InputError(
            f"{path} has no column called file_name; its header is "
            f"{', '.join(table.columns):.200}. Start it with the line file_name,text."
        )
    if text is None and options.text_column:
        hint = suggest(wanted[0], table.columns)
        raise InputError(f"{path} has no column '{options.text_column}' (data.text_column). {hint}")
    if not table.rows:
        raise InputError(f"{path} has a header and no rows. Add one for each clip, or remove it.")
    for line, row in table.rows:
        where = f"{path}:{line}"
        if not (name := _cell(row, file, where)):
            raise InputError(f"{where} names no file. Fix or remove the row.")
        yield name, _cell(row, text, where) if text else "", where


def _cell(row: Mapping[str, Any], column: str, where: str) -> str:
    if isinstance(value := row.get(column), list | tuple):
        raise InputError(f"{where}: '{column}' is a list or an object. Give a text.")
    return "" if value is None else str(value).strip()


def _file(folder: Path, name: str, spellings: Mapping[str, Sequence[Path]], where: str) -> Path:
    """A table from Windows or macOS may differ from the disk in slashes, case and accents' form."""
    path = Path(os.path.normpath(folder / name.replace("\\", "/")))
    if os.path.isfile(path):  # noqa: PTH113 - it never raises
        return path
    if len(alike := spellings.get(_loosely(path), ())) == 1:
        return alike[0]
    near = [
        str(file.relative_to(folder))
        for group in spellings.values()
        for file in group
        if file.is_relative_to(folder) and (file.stem == path.stem or file.stem == path.name)
    ]
    hint = f"Did you mean '{near[0]}'?" if near else "Fix or remove the row."
    raise InputError(f"{where} names '{name:.200}', which is no file in {folder}. {hint}")


def _loosely(path: PurePath) -> str:
    return unicodedata.normalize("NFC", str(path)).casefold()
