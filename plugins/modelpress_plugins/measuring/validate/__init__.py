"""Checking each graph against the source, and each build against its graph and the source."""

from typing import Annotated

from pydantic import Field, PositiveInt

from modelpress.api import Options, Stage, hookimpl


class ValidateOptions(Options):
    tolerance: float = Field(default=0.001, ge=0, allow_inf_nan=False)
    """The largest `max_error` between a float32 build and its graph, or a graph and the source."""
    samples: PositiveInt = 16
    """How many samples to compare on, besides a few random inputs. `spread_error` takes up to four
    times as many."""
    max_spread_error: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = 0.5
    """The most that a build's error may be, as a share of how much the source's output varies
    between samples. `null` lifts the bound."""


@hookimpl
def modelpress_stages() -> list[Stage]:
    return [
        Stage(
            name="validate",
            summary="Check every build in its real runtime, and name the layer that is wrong.",
            takes="builds",
            gives="metrics",
            run="modelpress_plugins.measuring.validate.stage:run",
            options=ValidateOptions,
            splits=("evaluation",),
            metrics=("max_error", "spread_error"),
        )
    ]
