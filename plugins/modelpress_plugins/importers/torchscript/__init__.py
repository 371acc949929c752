"""The importer that traces, scripts or loads a TorchScript module."""

from typing import Literal

from modelpress.api import Options, Stage, hookimpl


class TorchScriptOptions(Options):
    mode: Literal["trace", "script"] = "trace"
    """How to capture a Python module. `script` keeps branches and loops that depend on the data.
    A module that is TorchScript already is used as it is."""


@hookimpl
def modelpress_stages() -> list[Stage]:
    return [
        Stage(
            name="torchscript",
            summary="Import the model by tracing or scripting it.",
            takes="model",
            gives="graph",
            recommended=True,
            run="modelpress_plugins.importers.torchscript.stage:run",
            options=TorchScriptOptions,
            packages=("torch",),
        )
    ]
