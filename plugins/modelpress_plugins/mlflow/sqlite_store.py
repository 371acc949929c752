"""Making an SQLite store, and keeping it whole when its folder moves."""

import sqlite3
from contextlib import closing
from pathlib import Path

from filelock import FileLock
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

from modelpress_plugins.mlflow.store import Store, sqlite_uri

_LOCATIONS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def prepare(store: Store) -> None:
    database = store.database
    if database is None:
        return
    if not database.exists():
        _create(database, store.files)
    if store.is_default:
        _follow_move(database, store.files.as_uri())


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
    """MLflow stores absolute locations: a copied store would write into the original's folder."""
    with closing(sqlite3.connect(database, timeout=20)) as connection, connection:
        # The experiment that every store starts with tells where the files were.
        query = "SELECT artifact_location FROM experiments WHERE experiment_id = 0"
        row = connection.execute(query).fetchone()
        old = row[0].removesuffix("/0") if row else files
        if old == files:
            return
        for table, column in _LOCATIONS:
            connection.execute(
                f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                f"WHERE substr({column}, 1, length(:old)) = :old",
                {"old": f"{old}/", "new": f"{files}/"},
            )
