"""What the `Tracker` declaration names. Whatever the store does, the run goes on."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from modelpress.api import Manifest, describe
from modelpress_plugins.mlflow.connection import Connection, TrackingError, logging_lock
from modelpress_plugins.mlflow.store import Store

_ABORT_SECONDS = 10


class MlflowTracker:
    """Logs one run. It opens the MLflow run in the background, while the first stages work."""

    def __init__(
        self, artifacts: Path, name: str, run_id: str, warn: Callable[[str], None]
    ) -> None:
        self._name, self._run_id, self._warn = name, run_id, warn
        self._store = Store.find(artifacts)
        self._started = int(time.time() * 1000)
        self._connection: Connection | None = None
        self._in_call = False
        self._warning = ""
        self._left_to_sync = False
        self._opening = threading.Thread(target=self._open_or_warn, daemon=True)
        self._opening.start()

    def wait(self) -> None:
        self._opening.join()

    def baseline(self) -> dict[str, Any] | None:
        self.wait()
        if self._connection is None:
            raise TrackingError(self._warning)
        with self._connected() as connection:
            connection.call("reach")
            return connection.call("baseline", self._name)

    def register(self, manifest: Manifest, build: str, name: str, alias: str | None) -> None:
        try:
            with self._connected(lock=manifest) as connection:
                connection.register(manifest, Path(manifest.directory), build, name, alias)
        except TrackingError:
            # Were the store back in time for `finish`, nothing would ever register the build.
            self._left_to_sync = True

    def finish(self, manifest: Manifest) -> None:
        manifest.mlflow.tracking_uri = self._store.public_uri
        if not self._left_to_sync:
            with self._connected(lock=manifest) as connection:
                connection.finish(manifest, Path(manifest.directory))
        self._disconnect()

    def abort(self, killed: bool, reason: str) -> None:
        """Mark the run KILLED or FAILED, waiting a few seconds at most."""
        marking = threading.Thread(target=self._mark, args=(killed, reason), daemon=True)
        marking.start()
        marking.join(_ABORT_SECONDS)

    @contextlib.contextmanager
    def _connected(self, lock: Manifest | None = None) -> Iterator[Connection]:
        self.wait()
        self._in_call = True  # And stays so if the call is interrupted.
        try:
            with logging_lock(self._store, lock) if lock else contextlib.nullcontext():
                yield self._connection or self._open()
        except (TrackingError, OSError) as error:
            self._give_up(error)
            raise TrackingError(self._warning) from None
        self._in_call = False

    def _mark(self, killed: bool, reason: str) -> None:
        self.wait()
        with contextlib.suppress(TrackingError):
            if self._in_call:  # The worker may be in the middle of a long upload.
                self._disconnect()
                self._open()
            if self._connection:
                self._connection.call("abort", killed, self._store.redact(reason))
        self._disconnect()

    def _open(self) -> Connection:
        self._connection = Connection(self._store)
        self._connection.call("open", self._name, self._run_id, self._started)
        return self._connection

    def _open_or_warn(self) -> None:
        try:
            self._open()
        except TrackingError as error:
            self._give_up(error)

    def _give_up(self, error: Exception) -> None:
        """The warning keeps its first cause, because the runner shows equal warnings once."""
        self._disconnect()
        self._warning = self._warning or (
            f"cannot log to MLflow at {self._store.public_uri} ({describe(error)}). The run keeps "
            "its builds and manifest; `deploy sync` logs them later."
        )
        self._warn(self._warning)

    def _disconnect(self) -> None:
        connection, self._connection, self._in_call = self._connection, None, False
        if connection:
            connection.close()


def find_run(reference: str, artifacts: Path) -> Manifest | None:
    store = Store.find(artifacts)
    if "/" in reference or (store.database and not store.database.exists()):
        return None
    try:
        with Connection(store) as connection:
            return connection.call("manifest", reference)
    except TrackingError as error:
        raise TrackingError(f"{error} (at {store.public_uri})") from None
