"""What the plugin offers. Every `deploy` command imports this, so it imports nothing heavy."""

from pydantic import Field

from modelpress.api import Options, Stage, hookimpl

SMALLEST_NORMAL = 2.0**-126


class StageOptions(Options):
    threshold: float = Field(default=SMALLEST_NORMAL, ge=0, allow_inf_nan=False)
    """Weights of smaller magnitude become zero. Default: the smallest normal float32."""


@hookimpl
def modelpress_stages() -> list[Stage]:
    return [
        Stage(
            name="scaffolded",
            summary="Flush tiny weights to zero.",
            takes="graph",
            gives="graph",
            run="scaffolded.stage:run",
            options=StageOptions,
        )
    ]
