"""The importer for `torch.export`: Python modules and `.pt2` files."""

from modelpress.api import Stage, hookimpl


@hookimpl
def modelpress_stages() -> list[Stage]:
    return [
        Stage(
            name="torch-export",
            summary="Import the model with torch.export, or from a .pt2 file.",
            takes="model",
            gives="graph",
            suffixes=(".pt2",),
            run="modelpress_plugins.importers.torch_export.stage:run",
            packages=("torch",),
        )
    ]
