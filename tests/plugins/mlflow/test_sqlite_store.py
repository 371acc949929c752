"""The default store after its folder has moved."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from modelpress.errors import StageError
from modelpress_plugins.mlflow import sqlite_store
from modelpress_plugins.mlflow.sqlite_store import open_client
from modelpress_plugins.mlflow.store import Store
from tests.runs import make_manifest, save_run, track


def dump(artifacts):
    with closing(sqlite3.connect(Store.find(artifacts).database)) as connection:
        return "\n".join(connection.iterdump())


def fill(artifacts):
    """All that we make in a store and that has a path: an experiment, a run, a model version."""
    store = Store.find(artifacts)
    client = open_client(store)
    run = client.create_run(client.create_experiment("tiny", store.files.as_uri())).info
    client.create_registered_model("tiny")
    client.create_model_version("tiny", f"{run.artifact_uri}/model", run.run_id)


def test_no_table_of_a_copy_names_the_original(artifacts, tmp_path):
    fill(artifacts)
    before = dump(artifacts)
    copy = shutil.copytree(artifacts, tmp_path / "copy")
    client = open_client(Store.find(copy))
    assert dump(copy) == before.replace(artifacts.as_uri(), copy.as_uri()) != before
    assert client.get_model_version_download_uri("tiny", "1").startswith(copy.as_uri())


def test_an_untested_schema_works_in_place_and_is_left_alone_elsewhere(
    artifacts, tmp_path, monkeypatch
):
    open_client(Store.find(artifacts))
    monkeypatch.setattr(sqlite_store, "TESTED_SCHEMAS", {"0123456789ab": "3.0"})
    fill(artifacts)
    before = dump(artifacts)
    moved = artifacts.rename(tmp_path / "moved")
    with pytest.raises(StageError, match=f"MLflow 3.0. .* move it back to {artifacts.as_uri()}"):
        open_client(Store.find(moved))
    assert dump(moved) == before
    assert not artifacts.exists()
    assert open_client(Store.find(moved.rename(artifacts))).get_model_version("tiny", "1")


def test_a_schema_that_mlflow_refuses_costs_only_a_warning(artifacts):
    with closing(sqlite3.connect(Store.find(artifacts).database)) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '0123456789ab'")
    before = dump(artifacts)
    run = save_run(artifacts, make_manifest())
    (warning,) = track(artifacts, run)
    assert "mlflow db upgrade" in warning and "deploy sync" in warning
    assert (run.status, run.mlflow.run_id, dump(artifacts)) == ("passed", None, before)
