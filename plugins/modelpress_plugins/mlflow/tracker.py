"""One run's dealings with MLflow. Whatever the store does, the run goes on."""

import contextlib
import threading
import time
from collections.abc import Callable
from pathlib import Path

from modelpress.errors import InputError, describe
from modelpress.reports.writing import write_reports
from modelpress.results.manifest import Baseline, Manifest, MlflowRecord, StageRecord
from modelpress_plugins.mlflow.connection import (
    Connection,
    RegistrationError,
    TrackingError,
    logging_lock,
)
from modelpress_plugins.mlflow.store import Store

_ABORT_SECONDS = 10


class Tracker:
    """Call `start`, and in the end `finish` or `abort`. `warn` may be called from any thread."""

    def __init__(
        self, artifacts: Path, name: str, run_id: str, warn: Callable[[str], None]
    ) -> None:
        self._artifacts = artifacts
        self._name = name
        self._run_id = run_id
        self._warn = warn
        self._store = Store.find(artifacts)
        self._started = int(time.time() * 1000)
        self._opening = threading.Thread(target=self._open_or_warn, daemon=True)
        self._connection: Connection | None = None
        self._in_call = False
        self._warned = False

    def start(self) -> None:
        """Open the MLflow run, in the background."""
        self._opening.start()

    def wait(self) -> None:
        """Return once the background work is over, so that it cannot disturb a benchmark."""
        if self._opening.is_alive():
            self._opening.join()

    def baseline(self) -> Baseline | None:
        """The last passing run in MLflow or, while MLflow is out of reach, on disk."""
        self.wait()
        if self._connection is None:
            return self._latest_on_disk()
        try:
            self._in_call = True
            self._connection.call("reach")
            baseline = self._connection.call("baseline", self._name)
        except TrackingError as error:
            self._give_up(error)
            baseline = self._latest_on_disk()
        self._in_call = False
        return baseline

    def finish(self, manifest: Manifest) -> MlflowRecord:
        """Log the run, then set `manifest.mlflow` and write the manifest and the reports anew.

        A failed registration adds a failed `register` stage and makes the status "failed".
        """
        self.wait()
        folder = Path(manifest.directory)
        manifest.mlflow = MlflowRecord(tracking_uri=self._store.public_uri)
        self._in_call = True
        try:
            with logging_lock(self._store, manifest):
                self._log(self._connection or self._open(), manifest, folder)
                manifest.write(folder)
        except (TrackingError, OSError) as error:
            manifest.mlflow = MlflowRecord(tracking_uri=self._store.public_uri)
            self._give_up(error)
            with contextlib.suppress(OSError):  # A full disk may be the very cause.
                write_reports(manifest, folder)
                manifest.write(folder)
        self._in_call = False
        self._disconnect()
        return manifest.mlflow

    def abort(self, killed: bool, reason: str) -> None:
        """Mark the run KILLED or FAILED, waiting a few seconds at most."""
        marking = threading.Thread(target=self._mark, args=(killed, reason), daemon=True)
        marking.start()
        marking.join(_ABORT_SECONDS)

    def _log(self, connection: Connection, manifest: Manifest, folder: Path) -> None:
        record = connection.log(manifest, folder)
        try:
            record.registered = connection.register(manifest, folder, record.run_id)
        except RegistrationError as error:
            manifest.status = "failed"
            manifest.stages.append(StageRecord(id="register", uses="register", error=str(error)))
        manifest.mlflow = record
        write_reports(manifest, folder)
        connection.call("close", record.run_id, manifest, folder)

    def _mark(self, killed: bool, reason: str) -> None:
        self.wait()
        with contextlib.suppress(TrackingError):
            if self._in_call:  # The worker may be in the middle of a long upload.
                self._in_call = False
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
        self._disconnect()
        if not self._warned:
            self._warned = True
            cause = error if isinstance(error, TrackingError) else describe(error)
            self._warn(
                f"cannot log to MLflow at {self._store.public_uri} ({cause}). The run keeps its "
                "builds and manifest; `deploy sync` logs them later."
            )

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def _latest_on_disk(self) -> Baseline | None:
        try:
            latest = Manifest.read(self._artifacts / self._name / "latest")
        except InputError:
            return None
        builds = {build_id: build.metrics for build_id, build in latest.builds.items()}
        return Baseline(run_id=latest.run_id, cpu=latest.environment.cpu, builds=builds)
