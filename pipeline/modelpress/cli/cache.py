"""`deploy cache`."""

from collections import defaultdict
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from modelpress.cli.run import Artifacts
from modelpress.runner.caching.cache import Cache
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
        removed = store.trim(0 if clear else (max_gb or 0) * 1e9)
        say(out, f"Removed {len(removed)} entries, {sum(e.bytes for e in removed) / 1e6:,.1f} MB.")
    entries = store.entries()
    by_stage = defaultdict(list)
    for entry in entries:
        by_stage[entry.uses].append(entry)
    rows = [
        [
            uses,
            str(len(group)),
            f"{sum(entry.bytes for entry in group) / 1e6:,.1f}",
            f"{datetime.fromtimestamp(group[-1].last_used):%Y-%m-%d %H:%M}",
        ]
        for uses, group in sorted(by_stage.items())
    ]
    if rows:
        show_table(out, ["Stage", "Entries", "MB", "Last used"], rows, right=["Entries", "MB"])
    size = sum(entry.bytes for entry in entries) / 1e6
    say(out, f"{store.root} holds {len(entries)} entries, {size:,.1f} MB.")
