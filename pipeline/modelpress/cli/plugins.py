"""`deploy plugins`."""

import json
from typing import Annotated

import typer

from modelpress.host.listing import describe_plugins
from modelpress.terminal import out, say, show_table

app = typer.Typer(help="List the installed plugins.", no_args_is_help=True)


@app.command("list")
def list_plugins(
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON list.")] = False,
) -> None:
    """Show what each plugin provides, and why any cannot be used."""
    plugins = describe_plugins()
    if as_json:
        print(json.dumps(plugins, indent=1))
        return
    rows = [
        [item["name"], item["kind"], plugin["distribution"], item["summary"]]
        for plugin in plugins
        for item in plugin["provides"]
    ]
    show_table(out, ["Name", "Kind", "From", "Summary"], sorted(rows, key=lambda row: row[1]))
    for plugin in plugins:
        problems = [plugin["error"], *(item["problem"] for item in plugin["provides"])]
        for problem in filter(None, problems):
            owner = f"{plugin['distribution']} {plugin['version']}, plugin '{plugin['name']}'"
            say(out, f"{owner}: {problem}", "red")
