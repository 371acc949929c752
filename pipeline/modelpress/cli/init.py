"""`deploy init` and `deploy schema`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from modelpress.templates import TEMPLATES, write_template
from modelpress.terminal import out, say


def init(
    template: Annotated[
        str,
        typer.Argument(help=f"One of: {', '.join(TEMPLATES)}.", autocompletion=lambda: TEMPLATES),
    ] = TEMPLATES[0],
) -> None:
    """Write a commented recipe.yaml to start from."""
    written = write_template(template, Path())
    say(out, f"Wrote {' and '.join(map(str, written))}. Next: deploy run recipe.yaml")


def schema() -> None:
    """Print a JSON Schema of recipes, installed plugins included, for completion in editors."""
    from modelpress.recipe.json_schema import recipe_schema

    print(json.dumps(recipe_schema(), indent=1))
