"""Checking each graph against the source, and each build against its graph and the source."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from modelpress.api import Metric, Options, Stage, hookimpl


class ValidateOptions(Options):
    tolerance: float = Field(default=0.001, ge=0, allow_inf_nan=False)
    """The largest `max_error` between a float32 build and its graph, or a graph and the source."""
    samples: PositiveInt = 16
    """How many samples to compare on, besides a few random inputs. `spread_error` takes up to four
    times as many."""
    max_spread_error: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = 0.5
    """The most that a build's error may be, as a share of how much the source's output varies
    between samples. `null` lifts the bound."""
    fidelity_limit: Annotated[float, Field(allow_inf_nan=False)] | Literal["task"] | None = "task"
    """The worst that a build may score in the task's label-free metric, such as `box_agreement`.
    `task` is that metric's own `limit`, and `null` lifts the bound."""
    max_fp16_error: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = 0.02
    """How far simulated fp16 may move the outputs of a build whose runtime computes in it on
    phones. `null` lifts the bound."""


METRICS = (
    Metric(
        name="spread_error",
        summary="The RMS error, over how much the source's output varies between samples.",
        better="lower",
        kind="validation",
        perfect=0,
        needs="validate, and data",
        title="Error / spread",
        short_title="Err/spread",
    ),
    Metric(
        name="max_error",
        summary="The largest difference from the source, over the source's largest value.",
        better="lower",
        kind="validation",
        perfect=0,
        needs="validate",
        title="Max error",
        short_title="Error",
        gives_way_to=("spread_error",),
    ),
    Metric(
        name="step_error",
        summary="As `max_error`, for the logits of a prompt and of the steps after it.",
        better="lower",
        kind="validation",
        perfect=0,
        needs="validate, and a model that generates",
        title="Step error",
        in_table=False,
    ),
    Metric(
        name="fp16_error",
        summary="The most that a phone's fp16, simulated, moves an output, over its largest value.",
        better="lower",
        kind="validation",
        perfect=0,
        needs="validate, and a build with layers that a phone computes in fp16",
        title="Fp16 error",
        in_table=False,
    ),
)


@hookimpl
def modelpress_metrics() -> tuple[Metric, ...]:
    return METRICS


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
            metrics=tuple(metric.name for metric in METRICS),
        )
    ]
