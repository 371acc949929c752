"""Keeping builds loaded from one measuring stage to the next."""

from collections.abc import Callable, Mapping
from pathlib import Path

import psutil

from modelpress.builds.worker import Worker
from modelpress.builds.worker_pool import start_workers
from modelpress.cpu import usable_cores
from modelpress.errors import StageError

FEW_CORES = 4
"""With up to so many, a stage that names no threads gets all, as `benchmark` does by default."""

SPARE_BYTES = 3_000_000_000
"""No worker is kept while less memory than this is available."""


class KeptWorkers:
    """At most one idle worker for each build. They are paused."""

    def __init__(self) -> None:
        self._idle: dict[Path, tuple[int | None, Worker]] = {}
        self.keeps = False
        """Whether a later stage may want the workers that are closed now."""

    def take(
        self, folder: Path, threads: int | None, start: Callable[[int | None], Worker]
    ) -> Worker:
        threads = threads or (usable_cores() if usable_cores() <= FEW_CORES else None)
        theirs, worker = self._idle.pop(folder, (None, None))
        if worker is not None and (theirs != threads or not worker.is_alive):
            worker.close()
            worker = None
        if worker is None:
            worker = start(threads)

        def keep() -> bool:
            if not (self.keeps and _has_room()) or folder in self._idle:
                return False
            worker.resume()
            try:
                worker.call("tidy")
            except StageError:
                return False
            self._idle[folder] = threads, worker
            return True

        worker.lend(keep)
        return worker

    def preload(self, starters: Mapping[str, Callable[[], Worker]]) -> None:
        """Several at once, which is quicker than a stage that takes them in turn. It is the stage
        that reports a build's failure to start."""
        if self.keeps and not self._idle and usable_cores() > 1 and _has_room():
            with start_workers(starters):
                pass

    def close(self) -> None:
        self.keeps = False
        while self._idle:
            self._idle.popitem()[1][1].close()


def _has_room() -> bool:
    return psutil.virtual_memory().available > SPARE_BYTES
