"""`deploy sync` and `deploy ui`."""

import os
import socket
import sys
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from modelpress.api import InputError, echo
from modelpress_plugins.mlflow.connection import Connection, TrackingError
from modelpress_plugins.mlflow.store import Store
from modelpress_plugins.mlflow.sync import sync_runs

HOST = "127.0.0.1"

# Without these, the server starts half a dozen processes for features that we do not use.
_DEFAULTS = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_WORKERS": "1"}

Artifacts = Annotated[Path, typer.Option(metavar="DIR", help="The folder that holds the runs.")]


def sync(artifacts: Artifacts = Path("artifacts")) -> None:
    """Log the runs that finished while MLflow was out of reach. Exits with 3 if any is left."""
    results = []
    for result in sync_runs(artifacts):
        echo(f"{result.folder}: {result.text}", error=not result.done)
        results.append(result.done)
    if not results:
        echo("Every run is in MLflow already.")
    if not all(results):
        raise typer.Exit(3)


def ui(
    artifacts: Artifacts = Path("artifacts"),
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")] = 5000,
) -> None:
    """Serve MLflow's web interface for the logged runs, on localhost."""
    store = Store.find(artifacts)
    if store.is_server:
        echo(f"Runs are logged to a server. Open {store.public_uri}")
        return
    _check(store, artifacts, port)
    echo(f"MLflow is starting at http://{HOST}:{port} (Ctrl-C stops it).")
    _serve(store, port)


def _check(store: Store, artifacts: Path, port: int) -> None:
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
        Connection(store).close()  # Which also corrects the paths in a store that has moved.
    except TrackingError as error:
        raise InputError(f"cannot open the MLflow store {store.public_uri} ({error}).") from None


def _serve(store: Store, port: int) -> NoReturn:
    """Become the server, so that signals reach it directly."""
    options = ["--host", HOST, "--port", str(port), "--no-serve-artifacts"]
    options += ["--default-artifact-root", store.files.as_uri()]
    # The URI goes in the environment, where `ps` does not show its password.
    environment = {**_DEFAULTS, **os.environ, "MLFLOW_BACKEND_STORE_URI": store.uri}
    sys.stdout.flush()
    command = [sys.executable, "-P", "-m", "mlflow", "server", *options]
    os.execve(sys.executable, command, environment)
