"""The `Metric` declaration."""

from dataclasses import dataclass, replace
from typing import Literal, TypeAlias, get_args

from modelpress.host.declarations import Declaration

MetricKind: TypeAlias = Literal["quality", "validation", "time", "speedup", "size"]
"""In the order in which reports show them."""


@dataclass(frozen=True, kw_only=True)
class Metric(Declaration):
    """A figure of a build that gates can bound, `search` can optimize, and the reports show."""

    better: Literal["higher", "lower"] | None
    """Which way is better. None if neither is."""
    unit: str = ""
    """Such as `%`, `ms` or `dB`."""
    needs_labels: bool = False
    """Whether it is measured against labels. It then has a `NAME_drop` too: how much worse a
    build is than the source, on the same samples."""
    measure: str | None = None
    """`"module:name"` of what `evaluate` measures it with. None if a stage of your own does.

    A function takes one batch's `Rows`, and returns a number for each row, or None if it does not
    apply. The metric is their running mean, with a standard error. For a figure that is no mean,
    name a class: `add(rows)` is called for each batch, and then `value()`. If it also has
    `by_class()`, from class index or name to a figure, the report lists the classes that lost most.
    """
    kind: MetricKind = "quality"
    """`quality` and `validation` depend on the samples, and a build that has a figure of the second
    kind counts as validated. `time` (a latency or a rate) and `speedup` depend on the CPU, and
    `size` on neither."""
    perfect: float | None = None
    """What the source scores against itself, if the metric needs no labels: 0 for an error."""
    budget: float | None = None
    """For a task's `fidelity`: the worst value that `quantize` accepts unless told otherwise."""
    limit: float | None = None
    """For a task's `fidelity`: the worst value that `validate` accepts unless told otherwise."""
    needs: str = ""
    """What a recipe needs for it to be measured, for a gate that finds no figure."""
    title: str = ""
    """Its heading in the reports. Default: its name."""
    short_title: str = ""
    """Its heading in the table that closes a run. Default: its title."""
    decimals: int | None = None
    """Default: three significant digits."""
    in_table: bool = True
    """Whether that table has a column for it. The HTML report always has."""
    gives_way_to: tuple[str, ...] = ()
    """Metrics that say much the same. Beside one of them its column is left out if the table is too
    wide, or if only the other has labels to go by."""

    timed_by_task: bool = False
    """Whether `benchmark` gets it from `TaskHandler.timings`."""

    def __post_init__(self) -> None:
        fault = None
        if self.better not in ("higher", "lower", None) or (self.needs_labels and not self.better):
            fault = "`better='higher'` or `'lower'`"
        elif self.kind not in get_args(MetricKind):
            fault = f"one of the kinds {', '.join(get_args(MetricKind))}"
        elif self.measure and not (isinstance(self.measure, str) and self.kind == "quality"):
            fault = "`measure` as a 'module:name' string, and only for the kind quality"
        elif self.decimals not in (None, *range(16)):
            fault = "0 to 15 decimals"
        if fault:
            raise ValueError(f"the metric '{self.name}' needs {fault}")

    @property
    def is_timed(self) -> bool:
        """Whether it depends on the CPU."""
        return self.kind in ("time", "speedup")

    @property
    def is_sampled(self) -> bool:
        """Whether it depends on the samples."""
        return self.kind in ("quality", "validation")

    def worsening(self, before: float, after: float) -> float:
        """How much worse `after` is than `before`. An improvement is negative."""
        return before - after if self.better == "higher" else after - before


def drop_of(metric: Metric) -> Metric:
    """How much worse than the source a build is in a labelled metric."""
    return replace(
        metric,
        name=f"{metric.name}_drop",
        summary=f"How much worse {metric.name} is than the source's, on the same samples.",
        better="lower",
        unit="" if metric.unit == "%" else metric.unit,  # A difference of percentages is in points.
        perfect=0.0,
        title=f"{metric.title or metric.name} drop",
        short_title="Drop",
        gives_way_to=(),
    )
