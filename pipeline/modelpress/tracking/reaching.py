"""Setting up the MLflow process, and finding out in seconds whether the store answers."""

import os
import threading
from concurrent.futures import Future

import sqlalchemy
from mlflow import MlflowClient
from mlflow.store.db.db_types import DATABASE_ENGINES

from modelpress.errors import StageError
from modelpress.tracking.store import Store

PATIENCE = 5
"""Seconds that a store has for a first answer, unless `MLFLOW_HTTP_REQUEST_TIMEOUT` is set."""

_patience = float(os.environ.get("MLFLOW_HTTP_REQUEST_TIMEOUT") or PATIENCE)

# MLflow's own defaults keep trying for a quarter of an hour.
_DEFAULTS = {
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}


def isolate(store: Store) -> None:
    """Point this whole process at the store, and silence it: MLflow's logs quote URIs."""
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    os.dup2(nowhere, 2)
    for name, value in _DEFAULTS.items():
        os.environ.setdefault(name, value)
    os.environ["MLFLOW_TRACKING_URI"] = store.uri
    if store.is_server and store.login and all(store.login):
        # Out of the URI, they cannot end up in anything that MLflow derives from it.
        user, password = store.login
        os.environ["MLFLOW_TRACKING_URI"] = store.public_uri
        os.environ["MLFLOW_TRACKING_USERNAME"] = user
        os.environ["MLFLOW_TRACKING_PASSWORD"] = password


def reach(store: Store) -> None:
    """Raise unless the store answers soon. A socket's timeout would not catch a slow trickle."""
    if store.database:
        return
    answer: Future[None] = Future()

    def ask() -> None:
        try:
            _ask(store)
        except Exception as error:  # noqa: BLE001 - the waiting thread raises it
            answer.set_exception(error)
        else:
            answer.set_result(None)

    threading.Thread(target=ask, daemon=True).start()
    try:
        answer.result(_patience)
    except TimeoutError:
        raise StageError(f"no answer within {_patience:g} s") from None


def _ask(store: Store) -> None:
    if store.uri.partition(":")[0].partition("+")[0] in DATABASE_ENGINES:
        # A client would first migrate an empty database, which may rightly take long.
        sqlalchemy.create_engine(store.uri).connect().close()
    else:
        MlflowClient().search_experiments(max_results=1)
