"""`deploy compare`."""

from pathlib import Path
from typing import Annotated

import typer

from modelpress.terminal import out

Artifacts = Annotated[Path, typer.Option(metavar="DIR", help="The folder that holds the runs.")]
Run = Annotated[
    str, typer.Argument(metavar="RUN", help="A run's folder, manifest, id or id in a tracker.")
]


def compare(first: Run, second: Run, artifacts: Artifacts = Path("artifacts")) -> None:
    """Show two runs' metrics, and what differed: recipe, data, weights, libraries, CPU."""
    from modelpress.reports.comparison import comparison
    from modelpress.results.lookup import find_run

    out.print(comparison(find_run(first, artifacts), find_run(second, artifacts)), crop=False)
