"""Telling the user, on standard error, how a run is going."""

import contextlib
import logging
import time
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from rich.progress import (
    BarColumn,
    Progress,
    SpinnerColumn,
    TaskID,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
)

from modelpress.host.registry import registry
from modelpress.results.manifest import StageRecord
from modelpress.terminal import err, say

log = logging.getLogger(__name__)

T = TypeVar("T")

LOG_EVERY_SECONDS = 20
"""Where no bar can be drawn, long work reports this often."""


class Reporter:
    def __init__(self) -> None:
        self.warnings: list[str] = []
        """Those that belong to no stage."""
        self._bar: tuple[Progress, TaskID] | None = None

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)
            say(err, f"warning: {message}", "yellow")

    @contextlib.contextmanager
    def working(self, label: str) -> Iterator[None]:
        if not err.is_terminal:
            yield
            return
        columns = (
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
        )
        with Progress(*columns, console=err, transient=True, refresh_per_second=4) as progress:
            self._bar = progress, progress.add_task(label, total=None)
            try:
                yield
            finally:
                self._bar = None

    def track(
        self, label: str, items: Iterable[T], description: str, total: int | None
    ) -> Iterator[T]:
        title, logged = f"{label}: {description}", time.monotonic()
        for count, item in enumerate(items):
            if self._bar is not None:
                progress, task = self._bar
                progress.update(task, description=title, completed=count, total=total)
            elif time.monotonic() - logged > LOG_EVERY_SECONDS:
                say(err, f"  {title} {count}" + (f"/{total}" if total else ""))
                logged = time.monotonic()
            yield item

    def finished(self, record: StageRecord) -> None:
        if record.error:
            say(err, f"{record.id:<20} failed: {record.error}", "red")
        else:
            say(err, f"{record.id:<20} {'cached' if record.cached else f'{record.seconds:.1f} s'}")
        for title, items in record.listed_facts().items():
            if items:
                say(err, f"  {title}: {', '.join(map(str, items))}", "dim")
        for warning in record.warnings:
            say(err, f"warning: {record.id}: {warning}", "yellow")
        self.notify("stage_finished", record=record.model_dump(mode="json"))

    def notify(self, hook: str, **arguments: Any) -> None:
        """Tell the plugins that observe runs, and the user of any plugin's failure so far."""
        registry().call(hook, **arguments)
        while registry().failures:
            self.warn(registry().failures.pop(0))


class SilentReporter(Reporter):
    """For a sub-plan: the stage that runs it reports for it."""

    def warn(self, message: str) -> None:
        log.debug("%s", message)

    @contextlib.contextmanager
    def working(self, label: str) -> Iterator[None]:
        yield

    def finished(self, record: StageRecord) -> None:
        log.debug("%r", record)
