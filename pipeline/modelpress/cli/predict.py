"""`deploy predict`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from modelpress.cli.process import reserve_stdout
from modelpress.errors import InputError


def predict(
    build: Annotated[Path, typer.Argument(help="A build folder.")],
    inputs: Annotated[list[str], typer.Argument(help="Image or audio files, or texts.")],
    pairs: Annotated[
        bool,
        typer.Option(
            "--pairs", help="Take the texts two at a time. Tasks that need pairs do so anyway."
        ),
    ] = False,
    threads: Annotated[int | None, typer.Option(help="Default: the runtime's own.")] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="An option of the task: max_new_tokens=40."
        ),
    ] = None,
) -> None:
    """Print a line of JSON for each input: the result of the build's task."""
    from modelpress.builds.loading import load
    from modelpress.host.registry import registry
    from modelpress.host.tasks import Task
    from modelpress.recipe.overrides import split_setting

    results = reserve_stdout()  # Runtimes print their own messages.
    loaded, items = load(build, threads), list[Any](inputs)
    if pairs or (loaded.info.task and registry().find(Task, loaded.info.task["uses"]).takes_pairs):
        if len(inputs) % 2:
            raise InputError(f"{build} takes texts two at a time, and {len(inputs)} were given.")
        items = list(zip(inputs[::2], inputs[1::2], strict=True))
    for result in loaded.predict(items, **dict(map(split_setting, settings or []))):
        print(json.dumps(result, default=lambda array: array.tolist()), file=results)
