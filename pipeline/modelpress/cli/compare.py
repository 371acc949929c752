"""The commands that work on past runs."""

from pathlib import Path
from typing import Annotated

import typer

from modelpress.terminal import err, out, say

Artifacts = Annotated[Path, typer.Option(metavar="DIR", help="The folder that holds the runs.")]
Run = Annotated[
    str, typer.Argument(metavar="RUN", help="A run's folder, manifest, id or MLflow id.")
]


def compare(first: Run, second: Run, artifacts: Artifacts = Path("artifacts")) -> None:
    """Show two runs' metrics, and what differed: recipe, data, weights, libraries, CPU."""
    from modelpress.reports.comparison import comparison
    from modelpress.results.lookup import find_run

    out.print(comparison(find_run(first, artifacts), find_run(second, artifacts)), crop=False)


def sync(artifacts: Artifacts = Path("artifacts")) -> None:
    """Log the runs that finished while MLflow was out of reach. Exits with 3 if any is left."""
    from modelpress_plugins.mlflow import sync as syncing

    results = []
    for result in syncing.sync(artifacts):
        console, style = (out, None) if result.done else (err, "red")
        say(console, f"{result.folder}: {result.text}", style)
        results.append(result.done)
    if not results:
        say(out, "Every run is in MLflow already.")
    if not all(results):
        raise typer.Exit(3)


def ui(
    artifacts: Artifacts = Path("artifacts"),
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")] = 5000,
) -> None:
    """Serve MLflow's web interface for the logged runs, on localhost."""
    from modelpress_plugins.mlflow.store import Store
    from modelpress_plugins.mlflow.ui import HOST, check, serve

    store = Store.find(artifacts)
    if store.is_server:
        say(out, f"Runs are logged to a server. Open {store.public_uri}")
        return
    check(store, artifacts, port)
    say(out, f"MLflow is starting at http://{HOST}:{port} (Ctrl-C stops it).")
    serve(store, port)
