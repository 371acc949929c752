"""`deploy inspect`."""

from pathlib import Path
from typing import Annotated

import typer

from modelpress.cli.process import prepare
from modelpress.cli.run import Settings
from modelpress.terminal import out, say, show_table


def inspect(
    path: Annotated[
        Path, typer.Argument(help="A build folder, a recipe, or a TorchScript or .pt2 file.")
    ],
    inputs: Annotated[
        list[str] | None,
        typer.Option("--input", metavar="SHAPE", help="A model file's input, such as 1,3,224,224."),
    ] = None,
    settings: Settings = None,
) -> None:
    """Show a model's or a build's inputs, outputs, layers, parameters and MACs."""
    from modelpress.runner.inspection import inspect_path

    prepare(verbose=False)
    found = inspect_path(path, inputs or [], settings or [])
    say(out, f"{path}: {found.kind}", "bold")
    for title, tensors in (("Inputs", found.inputs), ("Outputs", found.outputs)):
        say(out, f"{title}: {'; '.join(tensors)}")
    rows = [
        [layer.name, " ".join(layer.ops), layer.output, f"{layer.parameters:,}", f"{layer.macs:,}"]
        for layer in found.layers
    ]
    header = ["Layer", "Ops", "Output", "Parameters", "MACs"]
    if not found.traced:
        header, rows = header[::3], [row[::3] for row in rows]
    show_table(header, rows, right=["Parameters", "MACs"])
    parameters = sum(layer.parameters for layer in found.layers)
    macs = f"{sum(layer.macs for layer in found.layers):,}"
    unknown = "unknown. Give each input's shape, as in --input 1,3,224,224"
    say(out, f"Layers: {len(rows)}. Parameters: {parameters:,}.")
    say(out, f"MACs per sample: {macs if found.traced else unknown}.")
