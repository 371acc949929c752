"""MLflow, at arm's length.

The client runs in a worker process. Its seconds of imports then overlap the first stages, and its
global state, logging and printing never touch the program that called us.
"""

import hashlib
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from filelock import FileLock

from modelpress.builds.worker import Worker
from modelpress.errors import StageError, describe
from modelpress.results.manifest import Manifest, MlflowRecord
from modelpress_plugins.mlflow.run_fields import milliseconds
from modelpress_plugins.mlflow.store import Store

_LABEL = "MLflow"
_LONGEST_CAUSE = 300


class TrackingError(Exception):
    """The store cannot be reached, or refused something. The text holds no credentials."""


class RegistrationError(TrackingError):
    """The store is there, and the build that the recipe names is still not registered."""


class Connection:
    """Calls the methods of a `Client`."""

    def __init__(self, store: Store) -> None:
        self.store = store
        if _refuses(store):
            raise TrackingError("Connection refused")
        with self._translated():
            self._worker = Worker(
                _LABEL, "modelpress_plugins.mlflow.client_process:start_session", store
            )

    def call(self, method: str, *args: Any) -> Any:
        with self._translated():
            return self._worker.call(method, *args)

    def log(self, manifest: Manifest, folder: Path) -> MlflowRecord:
        """Log all but the manifest and the reports, which `Client.close` adds."""
        self.call("reach")
        run_id = self.call("open", manifest.name, manifest.run_id, milliseconds(manifest)[0])
        self.call("log", run_id, manifest, folder)
        return MlflowRecord(tracking_uri=self.store.public_uri, run_id=run_id)

    def register(self, manifest: Manifest, folder: Path, run_id: str | None) -> str | None:
        """Register the build that the recipe names, if it has earned that; return its URI."""
        wanted = manifest.recipe.get("register")
        if not isinstance(wanted, dict) or manifest.status != "passed":
            return None
        build_id, name = str(wanted.get("build")), wanted.get("name") or manifest.name
        failure = f"the build '{build_id}' was not registered as '{name}'"
        build = manifest.builds.get(build_id)
        if build is None:
            raise RegistrationError(f"{failure}: the run made no such build.")
        if build.verdict != "passed":
            raise RegistrationError(
                f"{failure}: its verdict is '{build.verdict}'. Only a build that has passed its "
                "checks is registered: put a validate stage after it."
            )
        try:
            return self.call("register", run_id, folder, build_id, name, wanted.get("alias"))
        except TrackingError as error:
            self.call("reach")  # An outage is not the build's fault, and a later sync mends it.
            raise RegistrationError(f"{failure}: {error}") from None

    def close(self) -> None:
        self._worker.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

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
    """The telling part of an error that several libraries have wrapped."""
    text = " ".join(text.removeprefix(f"{_LABEL}: ").split())
    if system := re.search(r"\[Errno -?\d+\] ([^\"')]+)[\"']\)", text):
        return system[1]
    text = re.sub(r"^(Mlflow|Rest)Exception: ", "", text).rstrip(".")
    return text if len(text) <= _LONGEST_CAUSE else text[:_LONGEST_CAUSE] + "…"
