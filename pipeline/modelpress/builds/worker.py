"""Runs an object in a worker process, so that a native crash cannot reach this one."""

from __future__ import annotations

import contextlib
import gc
import logging
import os
import pkgutil
import signal
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any, Self

from modelpress.errors import InputError, StageError, describe

log = logging.getLogger(__name__)

_BOOT = "from modelpress.builds.worker import serve; serve()"


class Worker:
    """Runs `factory(*args)`, a `"module:function"` string, in a new process, and keeps the result.

    `call` runs that object's methods. Any failure in the process, a crash included, raises a
    `StageError` that starts with `label`.
    """

    def __init__(self, label: str, factory: str, *args: Any) -> None:
        self.label = label
        """What its errors call it."""
        self._keep: Callable[[], bool] | None = None
        self._is_sound = True
        self._connection, theirs = Pipe()
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 - `close` closes it
        self._process = self._start(theirs.fileno())
        theirs.close()
        try:
            self._exchange((sys.path, factory, args))
        except BaseException:
            self.close()
            raise

    @property
    def pid(self) -> int:
        """The id of the process."""
        return self._process.pid

    @property
    def is_alive(self) -> bool:
        """Whether the process still runs, or is paused."""
        return self._process.poll() is None

    def call(self, method: str, *args: Any) -> Any:
        """Call a method of the object and return its result. Both ways, values are pickled."""
        return self._exchange((method, args))

    def pause(self) -> None:
        """Stop the process, so that threads that spin while idle leave the cores to others."""
        self._process.send_signal(signal.SIGSTOP)

    def resume(self) -> None:
        """Let a paused process go on."""
        self._process.send_signal(signal.SIGCONT)

    def lend(self, keep: Callable[[], bool]) -> None:
        """Resume it. If no call fails, the next `close` only pauses it, provided that `keep()`."""
        self._keep = keep
        self.resume()

    def close(self) -> None:
        """Kill the process. Leaving a `with` block does this too."""
        keep, self._keep = self._keep, None
        if keep and self._is_sound and keep():
            self.pause()
            return
        self._process.kill()
        self._process.wait()
        self._connection.close()
        if not self._output.closed and (printed := self._printed()):
            log.debug("%s printed:\n%s", self.label, printed)
        self._output.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start(self, connection: int) -> subprocess.Popen[bytes]:
        """A new interpreter: a fork would keep the settings that libraries read when they load."""
        return subprocess.Popen(
            [sys.executable, "-P", "-c", _BOOT, str(connection)],
            pass_fds=[connection],
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=subprocess.STDOUT,
            # In a group of its own it gets no Ctrl-C, and the kernel hangs it up if it is
            # paused when this process dies.
            process_group=0,
        )

    def _exchange(self, message: Any) -> Any:
        was_sound, self._is_sound = self._is_sound, False
        try:
            self._connection.send(message)
            failure, result = self._connection.recv()
        except (EOFError, ConnectionError):
            code = self._process.wait()
            how = f"signal {-code}, {signal.strsignal(-code)}" if code < 0 else f"exit code {code}"
            raise StageError(f"{self.label} crashed ({how}). {self._printed()}".strip()) from None
        if failure is not None:
            raise StageError(f"{self.label}: {failure}")
        self._is_sound = was_sound
        return result

    def _printed(self) -> str:
        self._output.seek(max(0, self._output.seek(0, os.SEEK_END) - 2000))
        return self._output.read().decode(errors="replace").strip()


def run_isolated(label: str, function: str, *args: Any) -> Any:
    """Call a `"module:function"` in a process of its own, and return its result."""
    with Worker(label, "pkgutil:resolve_name", function) as worker:
        return worker.call("__call__", *args)


def _make(factory: str, args: tuple[Any, ...]) -> Any:
    """Call the factory. Its imports make many objects and no garbage, so collection is off."""
    gc.disable()
    try:
        return pkgutil.resolve_name(factory)(*args)
    finally:
        gc.enable()


def serve() -> None:
    """The worker's side: make the object, then answer calls until the other side hangs up."""
    connection = Connection(int(sys.argv[1]))
    served = None
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            connection.poll(None)
            try:
                message = connection.recv()
                if served is None:
                    sys.path[:], factory, args = message
                    served, result = _make(factory, args), None
                else:
                    result = getattr(served, message[0])(*message[1])
            except EOFError:
                return
            except Exception as error:  # noqa: BLE001 - the other side raises it
                if not isinstance(error, InputError | StageError):
                    traceback.print_exc()
                connection.send((describe(error), None))
            else:
                connection.send((None, result))
