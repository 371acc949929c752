"""A search for the best build."""

import itertools
from typing import Any, Self

from pydantic import Field, FiniteFloat, PositiveInt, ValidationInfo, model_validator

from modelpress.api import Options, Stage, check_stage_entry, hookimpl, installed_metrics, suggest
from modelpress_plugins.compression.search.space import Range, combinations, stages_from

MOST_CHECKED = 2000
"""How many combinations of the ranges' choices and ends are checked before any work."""

MOST_READ = 500_000
"""Fewer are checked where that would read more than this many characters of the stages."""


class Limit(Options):
    metric: str
    """The name of the metric to limit."""
    min: FiniteFloat | None = None
    """The lowest value allowed."""
    max: FiniteFloat | None = None
    """The highest value allowed."""

    @model_validator(mode="after")
    def _has_a_bound(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("it has no bound. Give min or max")
        return self

    def excess(self, value: float) -> float:
        """How far a value is out of bounds. It is not positive if the limit is met."""
        below = [] if self.min is None else [self.min - value]
        return max(below + ([] if self.max is None else [value - self.max]))


class SearchOptions(Options):
    stages: list[Any] = Field(min_length=1)
    """What a trial runs, ending with a target. Any value, or a whole stage, may be a range."""
    minimize: str | None = None
    """The metric to make small. Default: `latency_ms`."""
    maximize: str | None = None
    """Or the metric to make large."""
    subject_to: tuple[Limit, ...] = ()
    """Limits on metrics, each with `min` or `max`, that the winner meets on the tuning samples."""
    trials: PositiveInt = 12
    """The most trials. If the ranges allow no more, each combination is tried."""
    seed: int = Field(default=0, ge=0, lt=2**32)
    """For Optuna's sampler."""
    validation: dict[str, Any] = Field(default_factory=dict, alias="validate")
    """Options for each trial's `validate`."""
    evaluate: dict[str, Any] = Field(default_factory=dict)
    """Options for each trial's `evaluate`."""
    benchmark: dict[str, Any] = Field(default_factory=dict)
    """Options for each trial's `benchmark`."""
    ray: str | None = None
    """Run the trials on the Ray cluster at this address, or on a `local` one."""
    cpus_per_trial: PositiveInt = 1
    """What a trial reserves on Ray."""

    @property
    def goal(self) -> str:
        return self.maximize or self.minimize or "latency_ms"

    @property
    def metrics(self) -> list[str]:
        return list(dict.fromkeys([self.goal, *(limit.metric for limit in self.subject_to)]))

    @property
    def measuring(self) -> dict[str, dict[str, Any]]:
        """The options of each stage that measures a trial."""
        return {"validate": self.validation, "evaluate": self.evaluate, "benchmark": self.benchmark}

    @model_validator(mode="after")
    def _every_trial_can_run(self, info: ValidationInfo) -> Self:
        if self.minimize and self.maximize:
            raise ValueError("give minimize or maximize, and put other metrics in subject_to")
        known = [name for name, metric in installed_metrics().items() if metric.kind == "size"]
        for uses, options in self.measuring.items():
            stage = check_stage_entry({"uses": uses, **options}, info)
            known += stage.metric_names(stage.options.model_validate(options, context=info.context))
        for metric in self.metrics:
            if metric not in known:
                raise ValueError(f"no trial measures '{metric}'. {suggest(metric, known)}")
        most = min(MOST_CHECKED, 1 + MOST_READ // len(str(self.stages)))
        for answers in itertools.islice(combinations(self.stages, _corners), most):
            entries = stages_from(self.stages, answers.get)
            stages = [check_stage_entry(entry, info) for entry in entries]
            flows = [(stage.takes, stage.gives, stage.runs_stages) for stage in stages]
            wanted = [("graph", "graph", False)] * (len(flows) - 1) + [("graph", "build", False)]
            if flows != wanted:
                raise ValueError("a trial's stages must change the graph and end with one target")
        return self


def _corners(span: Range) -> list[Any]:
    return list(range(len(span.choices))) or [span.low, span.high]


@hookimpl
def modelpress_stages() -> list[Stage]:
    return [
        Stage(
            name="search",
            summary="Try options within ranges, and keep the best build that meets the limits.",
            takes="graph",
            gives="build",
            zero_points=True,
            run="modelpress_plugins.compression.search.stage:run",
            options=SearchOptions,
            splits=("calibration", "tuning"),
            needs_data=True,
            runs_stages=True,
            packages=("optuna",),
            cacheable=False,
        )
    ]
