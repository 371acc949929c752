"""`deploy plugins`."""

import json
import textwrap
from pathlib import Path
from typing import Annotated

import typer

from modelpress.host import listing
from modelpress.host.declarations import Stage
from modelpress.host.metrics import Metric
from modelpress.host.registry import KINDS, registry
from modelpress.host.tasks import Task
from modelpress.options import Options
from modelpress.terminal import out, say, show_table

app = typer.Typer(help="List, explain and create plugins.", no_args_is_help=True)


@app.command("list")
def list_plugins(
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON list.")] = False,
) -> None:
    """Show what each plugin provides, and why any cannot be used."""
    plugins = listing.describe_plugins()
    if as_json:
        print(json.dumps(plugins, indent=1))
        return
    rows = [
        [item["name"], item["kind"], plugin["distribution"], item["summary"]]
        for plugin in plugins
        for item in plugin["provides"]
    ]
    show_table(["Name", "Kind", "From", "Summary"], sorted(rows, key=lambda row: row[1]))
    for plugin in plugins:
        problems = [plugin["error"], *(item["problem"] for item in plugin["provides"])]
        for problem in filter(None, problems):
            owner = f"{plugin['distribution']} {plugin['version']}, plugin '{plugin['name']}'"
            say(out, f"{owner}: {problem}", "red")


def _stage_names() -> list[str]:
    return [name for kind in listing.CONFIGURABLE for name in registry().names(kind)]


@app.command()
def show(
    name: Annotated[str, typer.Argument(metavar="STAGE", autocompletion=_stage_names)],
) -> None:
    """Explain a stage, a model or data source, a task, a metric or a scheme."""
    for declaration in listing.declarations_named(name):
        say(out, f"{name} ({KINDS[type(declaration)][0]}): {declaration.summary}", "bold")
        if isinstance(declaration, Stage):
            say(out, f"Takes: {declaration.takes}. Gives: {declaration.gives}.")
        if isinstance(declaration, Task):
            metrics = ", ".join([*declaration.metrics, declaration.fidelity])
            say(out, f"Label: {declaration.label}. Metrics: {metrics}.")
        if isinstance(declaration, Metric):
            labels = "It needs labels." if declaration.needs_labels else "It needs no labels."
            say(out, f"Unit: {declaration.unit or 'none'}. Better: {declaration.better}. {labels}")
        rows = listing.describe_options(getattr(declaration, "options", Options))
        for option, kind, default, meaning in rows:
            note = {"": "", "required": " (required)"}.get(default, f" (default: {default})")
            say(out, f"\n  {option}: {kind}{note}", "cyan")
            if meaning:
                say(out, textwrap.indent(textwrap.fill(meaning, 90), "      "))
        say(out, "" if rows else "It has no options.")


@app.command()
def new(name: str) -> None:
    """Create the folder NAME: an installable plugin with a stage, tests and a recipe."""
    from modelpress.scaffold import create_plugin

    folder = create_plugin(name, Path())
    say(out, f"Created {folder}. Next: pip install ./{name} && deploy plugins show {name}")
