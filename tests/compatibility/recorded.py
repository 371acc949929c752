"""The releases that `record.py` has recorded."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

FOLDER = Path(__file__).with_name("releases")
RELEASES = sorted(path.parent for path in FOLDER.glob("*/outputs.json"))
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def each(pattern):
    """Parametrize a test with `release` and `path`, for what matches in each release."""
    found = [(release, path) for release in RELEASES for path in sorted(release.glob(pattern))]
    assert found, pattern
    ids = [f"{release.name}-{path.name}" for release, path in found]
    return pytest.mark.parametrize(("release", "path"), found, ids=ids)


def recorded(release, name):
    """The `input`, or what `pytorch`, a graph or a build made of it in that release."""
    return np.array(json.loads((release / "outputs.json").read_text())[name], np.float32)


def error(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    return np.abs(actual - expected).max() / np.abs(expected).max()


def restore(release, folder):
    """Copy the release's model, recipes, runs and MLflow store, as if a user had moved them."""
    shutil.copytree(release, folder, symlinks=True, dirs_exist_ok=True)
    store = folder / "artifacts/.mlflow"
    with closing(sqlite3.connect(store / "mlflow.db")) as database:
        database.executescript((store / "mlflow.sql").read_text())
