"""Creates an SQLite store, and corrects the default store's paths when its folder has moved."""

import sqlite3
from contextlib import closing
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

from modelpress.api import StageError
from modelpress_plugins.mlflow.store import Store, sqlite_uri

TESTED_SCHEMAS = {"f4a9b2c7d1e6": "3.18", "a8f7c2d654e9": "3.19"}
"""The only schemas that our SQL may touch, each with the MLflow release that writes it. Add one
once `_LOCATIONS` is known to be all that holds our paths there, and `test_sqlite_store` passes."""

_LOCATIONS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def open_client(store: Store) -> MlflowClient:
    """A client of any store. Raises rather than let a moved one write to its old folder."""
    database, files = store.database, store.files.as_uri()
    if database is None:
        return MlflowClient()
    if not database.exists():
        _create(database, store.files)
    if store.is_default:
        _follow_move(database, files)  # First, since a newer MLflow may migrate the schema.
    client = MlflowClient(store.uri)
    if store.is_default and (old := client.get_experiment("0").artifact_location) != f"{files}/0":
        raise StageError(
            "the store has moved, and its paths can be corrected only in the schemas of MLflow "
            f"{' and '.join(TESTED_SCHEMAS.values())}. Upgrade modelpress, set MLFLOW_TRACKING_URI "
            f"to another store, or move it back to {old.removesuffix('/mlartifacts/0')}"
        )
    return client


def _create(database: Path, files: Path) -> None:
    """MLflow's migrations are not one transaction, so they run aside and the result moves in."""
    database.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(database.with_name(f".{database.name}.lock")):
        if database.exists():
            return
        draft = database.with_name(f".{database.name}.new")
        for leftover in (draft, draft.with_name(f"{draft.name}-journal")):
            leftover.unlink(missing_ok=True)
        SqlAlchemyStore(sqlite_uri(draft), files.as_uri()).engine.dispose()
        draft.replace(database)


def _follow_move(database: Path, files: str) -> None:
    """MLflow stores absolute locations: a copied store would write into the original's folder.

    It has no call that changes them, hence the SQL, which is one transaction.
    """
    with closing(sqlite3.connect(database, timeout=20)) as connection, connection:
        schemas = connection.execute("SELECT version_num FROM alembic_version").fetchall()
        if len(schemas) != 1 or schemas[0][0] not in TESTED_SCHEMAS:
            return
        # The experiment that every store starts with tells where the files were.
        query = "SELECT artifact_location FROM experiments WHERE experiment_id = 0"
        row = connection.execute(query).fetchone()
        old = row[0].removesuffix("/0") if row else files
        if old == files:
            return
        for table, column in _LOCATIONS:
            connection.execute(
                f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                # Our experiments' location is the folder itself, with no slash after it.
                f"WHERE substr({column} || '/', 1, length(:old) + 1) = :old || '/'",
                {"old": old, "new": files},
            )
