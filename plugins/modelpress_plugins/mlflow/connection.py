"""Runs the MLflow client in a worker process.

Its seconds of imports then overlap the first stages, and its global state, logging and printing
never touch the program that called us.
"""

import hashlib
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from filelock import FileLock

from modelpress.api import Manifest, StageError, Worker, describe, write_reports
from modelpress_plugins.mlflow.store import Store

_LABEL = "MLflow"
_LONGEST_CAUSE = 300


class TrackingError(StageError):
    """The store cannot be reached, or refused something. The text holds no credentials."""


class Connection(Worker):
    """The worker that holds a `Client`. It fails with `TrackingError`."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._logged: dict[Path, str] = {}
        self._registered: dict[str, str] = {}
        if _refuses(store):
            raise TrackingError("Connection refused")
        with self._translated():
            super().__init__(_LABEL, f"{__package__}.client_process:start_client", store)

    def call(self, method: str, *args: Any) -> Any:
        with self._translated():
            return super().call(method, *args)

    def register(
        self, manifest: Manifest, folder: Path, build: str, name: str, alias: str | None
    ) -> None:
        """Raises `TrackingError` for an outage, and a plain `StageError` for a refusal."""
        run_id = self._log(manifest, folder)
        try:
            self._registered[run_id] = self.call("register", run_id, folder, build, name, alias)
        except TrackingError as error:
            self.call("reach")  # An outage is not the build's fault, and a later sync mends it.
            raise StageError(str(error)) from None

    def finish(self, manifest: Manifest, folder: Path) -> None:
        """Log the whole run. Only then does its manifest get an MLflow id, here and on disk."""
        logged = manifest.model_copy(deep=True)
        logged.mlflow.tracking_uri = self.store.public_uri
        logged.mlflow.run_id = run_id = self._log(manifest, folder)
        logged.mlflow.registered = self._registered.get(run_id)
        write_reports(logged, folder)
        self.call("close", run_id, logged, folder)
        logged.write(folder)
        manifest.mlflow = logged.mlflow

    def _log(self, manifest: Manifest, folder: Path) -> str:
        """Upload the numbers and the builds, once, and return the MLflow id."""
        if folder not in self._logged:
            self._logged[folder] = self.call("log", manifest, folder)
        return self._logged[folder]

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (StageError, OSError) as error:
            # Without `from None`, a traceback would show the text before redaction.
            raise TrackingError(_cause(self.store.redact(describe(error)))) from None


@contextmanager
def logging_lock(store: Store, manifest: Manifest) -> Iterator[None]:
    """Keep a finishing run and any number of syncs from logging one run side by side."""
    digest = hashlib.sha256(f"{manifest.name}/{manifest.run_id}".encode()).hexdigest()
    path = store.folder / "locks" / digest[:2]  # 256 files at most, however many runs.
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path):
        yield


def _refuses(store: Store) -> bool:
    """Whether a server is plainly down, which saves the seconds that starting the client takes."""
    try:
        address = urlsplit(store.public_uri)
        host = address.hostname or ""
        port = address.port or (443 if address.scheme == "https" else 80)
        proxied = getproxies().keys() & {address.scheme, "all"} and not proxy_bypass(host)
        if store.is_server and not proxied:
            socket.create_connection((host, port), timeout=0.2).close()
    except (OSError, ValueError) as error:  # The client explains all the other causes better.
        return isinstance(error, ConnectionRefusedError)
    return False


def _cause(text: str) -> str:
    """The root cause in an error that several libraries have wrapped."""
    text = " ".join(text.removeprefix(f"{_LABEL}: ").split())
    if system := re.search(r"\[Errno -?\d+\] ([^\"')]+)[\"']\)", text):
        return system[1]
    text = re.sub(r"^(Mlflow|Rest)Exception: ", "", text).rstrip(".")
    return text if len(text) <= _LONGEST_CAUSE else text[:_LONGEST_CAUSE] + "…"
