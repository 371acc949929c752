"""Structured pruning."""

from typing import Annotated, Self

from pydantic import Field, FiniteFloat, model_validator

from modelpress.api import BudgetOptions, Stage, hookimpl, one_or_many

Count = Annotated[int, Field(strict=True, ge=0)]
PositiveCount = Annotated[int, Field(strict=True, gt=0)]
Positive = Annotated[FiniteFloat, Field(gt=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Patterns = Annotated[tuple[str, ...], one_or_many(str)]


class PruneOptions(BudgetOptions):
    macs: Positive | None = None
    """The most multiply-accumulates to keep: a share of the graph's up to 1, above that a count."""
    latency_ms: Positive | None = None
    """The latency to reach, measured on this machine in `runtime`."""
    speedup: Annotated[FiniteFloat, Field(gt=1)] | None = None
    """How many times faster than the unpruned graph to become, measured in the same way."""
    runtime: str = "onnx"
    """The target stage whose builds are timed for `latency_ms` and `speedup`."""
    threads: PositiveCount | None = None
    """The threads to time with. Default: the machine's cores, up to four."""
    blocks: Count | Patterns = 0
    """Residual blocks to remove first: how many of the least useful, or their module paths."""
    channels: bool = True
    """Whether channels are removed. If not, the goal is reached by removing blocks alone."""
    multiple: PositiveCount = 16
    """A layer that loses channels keeps a multiple of this many, as vector kernels want."""
    min_share: Share = 0.125
    """The share of its channels that every layer keeps at least."""
    exclude: Patterns = ()
    """Layers that keep their output channels: module paths, patterns (`layer4.*`) or ops."""
    refit: bool = True
    """Whether to refit the weights by least squares on the calibration samples."""

    @model_validator(mode="after")
    def _has_one_goal(self) -> Self:
        goals = [name for name in ("macs", "latency_ms", "speedup") if getattr(self, name)]
        goals += ["a budget"] * bool(self.bounds)
        if len(goals) > 1:
            raise ValueError(f"it has {' and '.join(goals)}. Give only one goal")
        if not goals and not self.blocks:
            raise ValueError(
                "it has no goal. Give macs (such as 0.5), latency_ms, speedup, a budget or blocks"
            )
        return self


@hookimpl
def modelpress_stages() -> list[Stage]:
    return [
        Stage(
            name="prune",
            summary="Remove channels, heads and residual blocks, down to a goal or a budget.",
            takes="graph",
            gives="graph",
            run="modelpress_plugins.compression.prune.stage:run",
            options=PruneOptions,
            splits=("calibration", "tuning"),
            packages=("torch",),
        ),
    ]
