"""Rewrites that make a graph smaller without changing what it computes."""

from modelpress.api import Stage, hookimpl


@hookimpl
def modelpress_stages() -> list[Stage]:
    return [
        Stage(
            name="simplify",
            summary="Fold constants and batch norms, and remove what does nothing.",
            takes="graph",
            gives="graph",
            run="modelpress_plugins.compression.simplify.stage:run",
            packages=("torch",),
        )
    ]
