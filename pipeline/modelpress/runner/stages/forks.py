"""Running a target in a fork, beside the targets that follow it.

A fork has the model, the samples and the libraries at no cost, and leaves its result on disk.
"""

import logging
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Generic, TypeVar

import psutil

from modelpress.cpu import usable_cores
from modelpress.errors import InputError, StageError, describe

log = logging.getLogger(__name__)

T = TypeVar("T")

MOST_FORKS = 3
MEMORY_PER_BYTE, SPARE_BYTES = 6, 2_000_000_000
"""What a stage may need for each byte of its graph, and what must be left besides."""


def has_room(forks: int, graph_bytes: int) -> bool:
    """For one more beside so many, and the stage in this process."""
    needed = MEMORY_PER_BYTE * graph_bytes * (forks + 2) + SPARE_BYTES
    has_core = sys.platform == "linux" and forks < min(MOST_FORKS, usable_cores() - 1)
    may_fork = not multiprocessing.current_process().daemon
    return has_core and may_fork and psutil.virtual_memory().available > needed


class Fork(Generic[T]):
    def __init__(self, work: Callable[[], T]) -> None:
        self._results, theirs = multiprocessing.Pipe(duplex=False)
        self._process = multiprocessing.get_context("fork").Process(
            target=_report, args=(work, theirs)
        )
        with theirs:
            self._process.start()

    @property
    def is_done(self) -> bool:
        return self._results.poll()

    def result(self) -> T:
        """Wait for it. An error comes as an `InputError` or a `StageError`."""
        try:
            error, result = self._results.recv()
        except EOFError:
            self._process.join()
            code = self._process.exitcode or 0
            how = f"signal {-code}, {signal.strsignal(-code)}" if code < 0 else f"exit code {code}"
            raise StageError(f"its process crashed ({how}).") from None
        finally:
            self.close()
        if error is not None:
            raise error
        return result

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._results.close()


def _report(work: Callable[[], object], results: Connection) -> None:
    os.setpgid(0, 0)  # Ctrl-C is for the parent, which then ends this.
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # OpenMP's other threads are not in a fork, and it would wait.
    try:
        results.send((None, work()))
    except (Exception, SystemExit) as error:
        log.debug("a stage failed", exc_info=True)
        kind = InputError if isinstance(error, InputError) else StageError
        results.send((kind(describe(error)), None))
