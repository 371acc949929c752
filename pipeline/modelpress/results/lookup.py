"""Finding a past run by its folder, its manifest or its id."""

import contextlib
import os
from pathlib import Path

from modelpress.errors import InputError, describe
from modelpress.files.versioned_json import read_document
from modelpress.host.registry import implementation, registry
from modelpress.host.trackers import Tracker
from modelpress.results.manifest import FORMAT, Baseline, Manifest
from modelpress.results.run_folders import run_folders

_WAY_OUT = "Give a run's folder, its manifest.json, its id or its id in a tracker."


def find_run(reference: str, artifacts: Path) -> Manifest:
    """The disk is asked first, then the trackers, which also know other machines' runs."""
    for path in (Path(reference), artifacts / reference):
        # Unlike `Path`'s methods, these do not raise on a name that is too long.
        if os.path.isfile(path):  # noqa: PTH113
            return read_document(Manifest, path, FORMAT, _WAY_OUT)
        if os.path.isdir(path):  # noqa: PTH112
            return Manifest.read(path / "latest" if (path / "latest").is_dir() else path)
    return _on_disk(reference, artifacts) or _in_trackers(reference, artifacts)


def latest_baseline(folder: Path) -> Baseline | None:
    """The last passing run in the folder of one recipe's runs."""
    try:
        latest = Manifest.read(folder / "latest")
    except InputError:
        return None
    builds = {id: build.metrics for id, build in latest.builds.items()}
    return Baseline(run_id=latest.run_id, cpu=latest.environment.cpu, builds=builds)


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


def _in_trackers(reference: str, artifacts: Path) -> Manifest:
    places, failures = [str(artifacts)], []
    for tracker in registry().declared(Tracker):
        if tracker.find is None:
            continue
        try:
            if (found := implementation(tracker.find)(reference, artifacts)) is not None:
                return Manifest.model_validate(found)
            places.append(f"the tracker '{tracker.name}'")
        except (Exception, SystemExit) as error:  # noqa: BLE001 - a plugin may raise anything
            failures.append(f"The tracker '{tracker.name}' cannot supply it: {describe(error)}. ")
    where = " or in ".join(places)
    raise InputError(f"there is no run '{reference}' in {where}. {''.join(failures)}{_WAY_OUT}")
