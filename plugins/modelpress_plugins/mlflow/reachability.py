"""Finding out in seconds whether the store answers."""

import threading
from concurrent.futures import Future

import sqlalchemy
from mlflow import MlflowClient
from mlflow.store.db.db_types import DATABASE_ENGINES

from modelpress.api import StageError
from modelpress_plugins.mlflow.store import Store


def reach(store: Store, patience: float) -> None:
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
        answer.result(patience)
    except TimeoutError:
        raise StageError(f"no answer within {patience:g} s") from None


def _ask(store: Store) -> None:
    if store.uri.partition(":")[0].partition("+")[0] in DATABASE_ENGINES:
        # A client would first migrate an empty database, which may rightly take long.
        sqlalchemy.create_engine(store.uri).connect().close()
    else:
        MlflowClient().search_experiments(max_results=1)
