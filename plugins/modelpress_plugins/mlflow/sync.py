"""Logging the runs that finished while MLflow was out of reach."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from modelpress.errors import InputError, describe
from modelpress.reports.writing import write_reports
from modelpress.results.manifest import FILE, Manifest
from modelpress_plugins.mlflow.connection import Connection, TrackingError, logging_lock
from modelpress_plugins.mlflow.store import Store


@dataclass(frozen=True)
class Synced:
    folder: Path
    done: bool
    text: str


def run_folders(artifacts: Path) -> list[Path]:
    """Every finished run, each once: `latest` is a link, and dotted folders are not runs."""
    folders = (path.parent for path in artifacts.glob(f"*/*/{FILE}"))
    return sorted(
        folder
        for folder in folders
        if not folder.is_symlink() and "." not in (folder.name[0], folder.parent.name[0])
    )


def sync(artifacts: Path) -> Iterator[Synced]:
    """Log each run that has no MLflow id, oldest first. One that fails does not stop the rest."""
    if not artifacts.is_dir():
        raise InputError(f"{artifacts} is not a folder. Name the runs' folder with --artifacts.")
    waiting: dict[Store, list[tuple[str, Path]]] = {}
    for folder in run_folders(artifacts):
        try:
            manifest = Manifest.read(folder)
        except InputError as error:
            yield Synced(folder, False, str(error))
            continue
        if manifest.mlflow.run_id is None:
            store = Store.find(artifacts, manifest.mlflow.tracking_uri)
            waiting.setdefault(store, []).append((manifest.started, folder))
    for store, runs in waiting.items():
        yield from _sync_to(store, [folder for _, folder in sorted(runs)])


def _sync_to(store: Store, folders: list[Path]) -> Iterator[Synced]:
    with ExitStack() as stack:
        connection = None
        for index, folder in enumerate(folders):
            try:
                connection = connection or stack.enter_context(Connection(store))
                connection.call("reach")
            except TrackingError as error:
                text = f"cannot reach MLflow at {store.public_uri} ({error})."
                yield from (Synced(left, False, text) for left in folders[index:])
                return
            try:
                yield Synced(folder, True, _log(connection, folder))
            except (TrackingError, InputError) as error:
                yield Synced(folder, False, str(error))
            except OSError as error:
                yield Synced(folder, False, describe(error))


def _log(connection: Connection, folder: Path) -> str:
    with logging_lock(connection.store, Manifest.read(folder)):
        manifest = Manifest.read(folder)
        if manifest.mlflow.run_id is not None:
            return "logged by another process meanwhile"
        record = connection.log(manifest, folder)
        record.registered = connection.register(manifest, folder, record.run_id)
        manifest.mlflow = record
        write_reports(manifest, folder)
        connection.call("close", record.run_id, manifest, folder)
        manifest.write(folder)
    registered = f", registered as {record.registered}" if record.registered else ""
    return f"logged to {record.tracking_uri} as {record.run_id}{registered}"
