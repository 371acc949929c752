"""Fewer tokens between a vision transformer's blocks."""

from typing import Self

from pydantic import Field, model_validator

from modelpress.api import BudgetOptions, Stage, hookimpl


class MergeTokensOptions(BudgetOptions):
    macs: float | None = Field(default=None, gt=0, le=1)
    """The share of the graph's multiply-accumulates to keep. Without it, tokens go as far as the
    budget allows, which by default is the task's own."""

    @model_validator(mode="after")
    def _has_one_goal(self) -> Self:
        if self.macs and self.bounds:
            raise ValueError("it has macs and a budget. Give only one goal")
        if not self.macs and self.budget is None and not self.bounds:
            raise ValueError("it has no goal. Give macs (such as 0.6), or a budget")
        return self


@hookimpl
def modelpress_stages() -> list[Stage]:
    return [
        Stage(
            name="merge-tokens",
            summary="Merge tokens between a vision transformer's blocks, without training.",
            takes="graph",
            gives="graph",
            run="modelpress_plugins.compression.merge_tokens.stage:run",
            options=MergeTokensOptions,
            splits=("calibration", "tuning"),
            packages=("torch",),
        )
    ]
