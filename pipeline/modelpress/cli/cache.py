"""`deploy cache`."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from modelpress.cli.run import Artifacts
from modelpress.runner.caching.cache import Cache, Stored, bytes_of
from modelpress.terminal import out, say, show_table


def cache(
    artifacts: Artifacts = Path("artifacts"),
    max_gb: Annotated[
        float | None,
        typer.Option(min=0, help="Remove the least recently used entries beyond this size."),
    ] = None,
    clear: Annotated[bool, typer.Option("--clear", help="Remove every entry.")] = False,
) -> None:
    """Show what the stage cache holds, or trim it. Runs and their builds are never touched."""
    store = Cache(artifacts)
    if clear or max_gb is not None:
        before = bytes_of(store.entries())
        removed = store.trim(0 if clear else (max_gb or 0) * 1e9)
        freed = before - bytes_of(store.entries())
        say(out, f"Removed {len(removed)} entries, {freed / 1e6:,.1f} MB.")
    entries = store.entries()
    rows = []
    for uses in sorted({entry.uses for entry in entries}):
        group = [entry for entry in entries if entry.uses == uses]
        last_used = datetime.fromtimestamp(group[-1].last_used)
        rows.append([uses, str(len(group)), _megabytes(group), f"{last_used:%Y-%m-%d %H:%M}"])
    if rows:
        show_table(["Stage", "Entries", "MB", "Last used"], rows, right=["Entries", "MB"])
    say(out, f"{store.root} holds {len(entries)} entries, {_megabytes(entries)} MB.")


def _megabytes(entries: list[Stored]) -> str:
    return f"{bytes_of(entries) / 1e6:,.1f}"
