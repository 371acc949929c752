"""The two consoles. What they print is never markup, and off a terminal has no control codes."""

import re
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

_CONTROL = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def _console(stderr: bool) -> Console:
    # rich alone would believe FORCE_COLOR, which CI services set.
    stream = sys.stderr if stderr else sys.stdout
    terminal = None if stream is not None and stream.isatty() else False
    return Console(
        stderr=stderr, force_terminal=terminal, markup=False, highlight=False, emoji=False
    )


out = _console(stderr=False)
err = _console(stderr=True)


def plain(text: str) -> str:
    """Text from a user or a library, without control codes or bytes that are not text."""
    return _CONTROL.sub("", text).encode(errors="backslashreplace").decode()


def say(console: Console, text: str, style: str | None = None) -> None:
    """Print without wrapping, so that paths and messages can be searched for."""
    console.print(plain(text), style=style, soft_wrap=True)


def show_table(
    header: Sequence[str],
    rows: Iterable[Sequence[str]],
    right: Collection[str] = (),
    styles: Mapping[str, str] | None = None,
) -> None:
    """Print a table whose cells are never cut short. `styles` colours cells by their text."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for title in header:
        table.add_column(title, justify="right" if title in right else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(plain(cell), (styles or {}).get(cell, "")) for cell in row))
    if not out.is_terminal:  # A log has no width to fit.
        table.width = out.measure(table, options=out.options.update_width(1000)).maximum
    out.print(table, crop=False)
