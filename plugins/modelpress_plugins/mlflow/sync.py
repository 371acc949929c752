"""Logging the runs that finished while MLflow was out of reach."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from modelpress.api import InputError, Manifest, StageError, describe, register_build, run_folders
from modelpress_plugins.mlflow.connection import Connection, TrackingError, logging_lock
from modelpress_plugins.mlflow.store import Store


@dataclass(frozen=True)
class Synced:
    folder: Path
    done: bool
    text: str


def sync_runs(artifacts: Path) -> Iterator[Synced]:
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
            except (StageError, InputError, OSError) as error:
                yield Synced(folder, False, describe(error))


def _log(connection: Connection, folder: Path) -> str:
    with logging_lock(connection.store, Manifest.read(folder)):
        manifest = Manifest.read(folder)
        if manifest.mlflow.run_id is not None:
            return "logged by another process meanwhile"
        register_build(manifest, partial(connection.register, manifest, folder))
        connection.finish(manifest, folder)
    record = manifest.mlflow
    registered = f", registered as {record.registered}" if record.registered else ""
    return f"logged to {record.tracking_uri} as {record.run_id}{registered}"
