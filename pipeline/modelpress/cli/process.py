"""Setting up the process for a command that runs other people's code."""

import logging
import os
import signal
import sys
from typing import TextIO

from modelpress.terminal import err, say


def prepare(verbose: bool) -> None:
    # CI cancels a job with SIGTERM, which deserves the same tidy end as Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if not err.is_terminal:
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
        os.environ.setdefault("TQDM_DISABLE", "1")
    if verbose:
        for package in ("modelpress", "modelpress_plugins"):
            logger = logging.getLogger(package)
            logger.setLevel(logging.DEBUG)
            logger.addHandler(_ConsoleHandler())
            logger.propagate = False


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(err, f"  {self.format(record)}", "dim")


def reserve_stdout() -> TextIO:
    """Take standard output for the caller alone: all other printing goes to standard error.

    It is never given back, since C libraries flush their buffers only at exit.
    """
    sys.stdout.flush()
    reserved = os.fdopen(os.dup(1), "w", encoding="utf-8", buffering=1)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return reserved
