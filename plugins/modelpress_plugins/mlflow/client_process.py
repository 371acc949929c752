"""Setting up the process that MLflow's client has to itself."""

import gc
import os
from typing import TYPE_CHECKING

from modelpress_plugins.mlflow.store import Store

if TYPE_CHECKING:
    from modelpress_plugins.mlflow.client import Client

PATIENCE = 5
"""Seconds that a store has for a first answer, unless `MLFLOW_HTTP_REQUEST_TIMEOUT` is set."""

# MLflow's own defaults keep trying for a quarter of an hour.
_DEFAULTS = {
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}


def start_client(store: Store) -> "Client":
    patience = float(os.environ.get("MLFLOW_HTTP_REQUEST_TIMEOUT") or PATIENCE)
    for stream in (1, 2):  # MLflow's logs quote URIs, and what a worker prints can reach ours.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    os.environ.update(_DEFAULTS | dict(os.environ), MLFLOW_TRACKING_URI=store.uri)
    if store.is_server and store.login and all(store.login):
        # Out of the URI, they cannot end up in anything that MLflow derives from it.
        os.environ["MLFLOW_TRACKING_URI"] = store.public_uri
        os.environ["MLFLOW_TRACKING_USERNAME"], os.environ["MLFLOW_TRACKING_PASSWORD"] = store.login
    from modelpress_plugins.mlflow.client import Client

    client = Client(store, patience)
    gc.freeze()  # MLflow's great many objects are never garbage.
    return client
