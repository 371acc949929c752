"""The options of a stage that compresses as far as a budget allows."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import Field, FiniteFloat, field_validator, model_validator

from modelpress.host.metric_catalog import installed_metrics
from modelpress.host.registry import suggest
from modelpress.options import Options
from modelpress.sources.code import Code

Loss = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Bound(Options):
    """The values that a budget allows one metric."""

    min: FiniteFloat | None = None
    """The lowest value allowed."""
    max: FiniteFloat | None = None
    """The highest value allowed."""
    function: Code | None = None
    """Your own metric, as for `evaluate`: `file.py:function`."""

    @model_validator(mode="after")
    def _bounds_something(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("it has no bound. Give min or max")
        return self

    def holds(self, value: float) -> bool:
        """Whether the value is allowed."""
        low = -math.inf if self.min is None else self.min
        return low - 1e-9 <= value <= (math.inf if self.max is None else self.max) + 1e-9

    def __str__(self) -> str:
        ends = {"at least": self.min, "at most": self.max}
        return " and ".join(f"{words} {end:g}" for words, end in ends.items() if end is not None)


class BudgetOptions(Options):
    """The base of the options of a stage that keeps to a `Budget`."""

    budget: Mapping[str, Bound] | None = {}
    """Bounds on what is lost, measured on the tuning samples: `{kl: 0.01, agreement: 99}`, or
    `{mae: {max: 0.2, function: file.py:mae}}`."""
    max_top1_drop: Loss | None = None
    """Short for `budget: {top1_drop: ...}`, in points. Needs labels."""
    max_kl: Loss | None = None
    """Short for `budget: {kl: ...}`."""
    device: str = "cpu"
    """The torch device that runs the samples through the graph, such as `cuda`."""

    @field_validator(
        "budget", mode="before", json_schema_input_type=dict[str, float | Bound] | None
    )
    @classmethod
    def _by_direction(cls, budget: Any) -> Any:
        if not isinstance(budget, Mapping):
            return budget
        metrics = installed_metrics()
        known = [name for name in metrics if metrics[name].measure or name == "spread_error"]
        for name, bound in budget.items():
            is_own = bound.function if isinstance(bound, Bound) else "function" in _mapping(bound)
            if name not in known and not is_own:
                raise ValueError(
                    f"'{name}' has no `function`, and is no metric that a budget can measure. "
                    + suggest(str(name), known)
                )
        ends = {name: "min" if metrics[name].better == "higher" else "max" for name in known}
        return {
            name: bound if isinstance(bound, Mapping | Bound) else {ends[name]: bound}
            for name, bound in budget.items()
        }

    @property
    def bounds(self) -> dict[str, Bound]:
        """The recipe's own budget, by metric."""
        short = {"top1_drop": self.max_top1_drop, "kl": self.max_kl}
        return {k: Bound(max=v) for k, v in short.items() if v is not None} | {
            **(self.budget or {})
        }

    def option_for(self, metric: str, like: str | None = None) -> str:
        """How a message names the budget on a metric, in the form that `like` has in the recipe."""
        is_short = (like or metric) not in (self.budget or {}) and metric in ("top1_drop", "kl")
        return f"max_{metric}" if is_short else f"a budget on {metric}"


def _mapping(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}
