"""Finding a run by whatever the user has at hand."""

import contextlib
import os
from pathlib import Path

from modelpress.errors import InputError
from modelpress.files.versioned_json import read_document
from modelpress.results.manifest import FORMAT, Manifest
from modelpress_plugins.mlflow.connection import Connection, TrackingError
from modelpress_plugins.mlflow.store import Store
from modelpress_plugins.mlflow.sync import run_folders

_WAY_OUT = "Give a run's folder, its manifest.json, its id or its MLflow id."


def find_run(reference: str, artifacts: Path) -> Manifest:
    """The disk is asked first, then MLflow, which also knows runs made on other machines."""
    for path in (Path(reference), artifacts / reference):
        # Unlike `Path`'s methods, these do not raise on a name that is too long.
        if os.path.isfile(path):  # noqa: PTH113
            return read_document(Manifest, path, FORMAT, _WAY_OUT)
        if os.path.isdir(path):  # noqa: PTH112
            return Manifest.read(path / "latest" if (path / "latest").is_dir() else path)
    found = _on_disk(reference, artifacts) or _in_mlflow(reference, Store.find(artifacts))
    if found is None:
        raise InputError(f"there is no run '{reference}' in {artifacts} or in MLflow. {_WAY_OUT}")
    return found


def _on_disk(reference: str, artifacts: Path) -> Manifest | None:
    folders = run_folders(artifacts)
    named = [folder for folder in folders if folder.name == reference]
    if reference == "latest":
        named = sorted(artifacts.glob("*/latest"))
    if len(named) > 1:
        raise InputError(f"'{reference}' could be {' or '.join(map(str, named))}. Give the folder.")
    if named:
        return Manifest.read(named[0])
    for folder in folders:
        with contextlib.suppress(InputError):  # Another run's damage is not this one's concern.
            if (manifest := Manifest.read(folder)).mlflow.run_id == reference:
                return manifest
    return None


def _in_mlflow(reference: str, store: Store) -> Manifest | None:
    if "/" in reference or (store.database and not store.database.exists()):
        return None
    try:
        with Connection(store) as connection:
            return connection.call("manifest", reference)
    except TrackingError as error:
        raise InputError(
            f"the run '{reference}' is not on this disk, and MLflow at {store.public_uri} cannot "
            f"supply it ({error}). {_WAY_OUT}"
        ) from None
