"""MLflow's own web interface, on the store that runs are logged to."""

import os
import socket
import sys
from pathlib import Path
from typing import NoReturn

from modelpress.errors import InputError
from modelpress_plugins.mlflow.connection import Connection, TrackingError
from modelpress_plugins.mlflow.store import Store

HOST = "127.0.0.1"

# Without these, the server starts half a dozen processes for features that we do not use.
_DEFAULTS = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_WORKERS": "1"}


def check(store: Store, artifacts: Path, port: int) -> None:
    """Refuse in a sentence what the server would refuse in a traceback."""
    if store.database and not store.database.exists():
        raise InputError(
            f"no run has been logged to {store.database} yet. Run a recipe first, or name "
            f"another folder than {artifacts} with --artifacts."
        )
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise InputError(
            f"cannot listen on port {port}: {cause}. Choose another with --port."
        ) from None
    try:
        Connection(store).close()  # Which also mends the locations in a store that has moved.
    except TrackingError as error:
        raise InputError(f"cannot open the MLflow store {store.public_uri} ({error}).") from None


def serve(store: Store, port: int) -> NoReturn:
    """Become the server, so that signals reach it directly."""
    options = ["--host", HOST, "--port", str(port), "--no-serve-artifacts"]
    options += ["--default-artifact-root", store.files.as_uri()]
    # The URI goes in the environment, where `ps` does not show its password.
    environment = {**_DEFAULTS, **os.environ, "MLFLOW_BACKEND_STORE_URI": store.uri}
    sys.stdout.flush()
    command = [sys.executable, "-P", "-m", "mlflow", "server", *options]
    os.execve(sys.executable, command, environment)
