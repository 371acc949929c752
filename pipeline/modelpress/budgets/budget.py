"""What a compressed graph may lose: the recipe's bounds, or else the task's."""

import math
from collections.abc import Callable
from typing import Any

from modelpress.budgets.judge import SPREAD, Judge, Judgement
from modelpress.budgets.options import Bound, BudgetOptions
from modelpress.errors import InputError
from modelpress.host.metric_catalog import installed_metrics
from modelpress.ir.graph import Graph
from modelpress.ops.macs import count_macs
from modelpress.sources.user_metrics import MetricFunction

SPREAD_ALONE = 0.1
"""The default bound on `spread_error`, where the task has no measure that is sure to apply."""

SPREAD_BESIDE = 0.3
"""And where it has. That measure reads one output, and this keeps the rest from being ruined."""

SPREAD_ON_STAND_INS = 0.22
"""A model is unsure of stand-in samples, so the same noise moves its answers several times as far
as on real ones. The task's bound would then give up int8 for nothing."""

STANDARD_ERRORS = 1.645
"""By how many a default bound must be missed: a one-sided test at 95%. Among twenty samples, the
two or three on which the source is torn make most of the KL."""

CHEAP_MACS = 1_000_000_000
"""A model with fewer per sample is searched on any miss, since that takes a minute or two."""


def is_cheap(graph: Graph) -> bool:
    """Whether it has under a billion multiply-accumulates a sample, so that trials are quick."""
    return count_macs(graph) < CHEAP_MACS


class Budget:
    """Bounds on metrics, and the means to measure them. Those that cannot be are refused."""

    def __init__(self, options: BudgetOptions, judge: Judge, warn: Callable[[str], None]) -> None:
        self._options, self._task = options, judge.task
        self.judge = judge
        """What measures the candidates."""
        self.is_default = not options.bounds
        """Whether the bounds are the task's, since the recipe gives none."""
        self.bounds = options.bounds or self._default_bounds()
        """By metric."""
        self._margin = 0.0 if is_cheap(judge.graph) else STANDARD_ERRORS
        self._functions = {
            name: MetricFunction(bound.function, judge.split.labelled)
            for name, bound in self.bounds.items()
            if bound.function
        }
        self._declared = [name for name in self.bounds if name not in {SPREAD, *self._functions}]
        own = [m for m in self._task.metrics.values() if m.name in map(_base, self._declared)]
        self._metrics = [*own, *self._task.other_metrics(self._declared)]
        if not self.is_default:
            self._check_labels()
            self._check_float_graph()
            self._warn_of_coarse_steps(warn)

    def measure(self, graph: Graph) -> Judgement:
        """The bounded metrics, and the task's label-free one."""
        error = self.judge.error(graph, self._metrics, self._functions, same_merges=self.is_default)
        names = {self._task.fidelity.name, *self.bounds}
        return error._replace(figures={k: v for k, v in error.figures.items() if k in names})

    def is_met(self, error: Judgement, share: float | None = None) -> bool:
        """The recipe's bounds hold as they stand. Of the default ones, only a `share` may be used.

        Without one, a costly model's miss is forgiven if it may be chance, up to twice the bound.
        """
        for name, bound in self.bounds.items():
            value = error.figures.get(name, math.nan)
            if self.is_default:
                perfect = 0.0 if name == SPREAD else self._task.fidelity.perfect or 0.0
                loss, doubt = value - perfect, error.standard_errors.get(name, 0.0)
                surely = math.copysign(max(abs(loss) - self._margin * doubt, abs(loss) / 2), loss)
                value = perfect + (loss / share if share else surely)
            if not bound.holds(value):
                return False
        return True

    def facts(self, error: Judgement) -> dict[str, Any]:
        """The bounds and the final figures, for `Context.facts`."""
        finite = {k: v for k, v in error.figures.items() if math.isfinite(v)}
        return {"budget": str(self)} | {f"tuning_{k}": round(v, 6) for k, v in finite.items()}

    def __str__(self) -> str:
        return ", ".join(f"{name} {bound}" for name, bound in self.bounds.items())

    def _default_bounds(self) -> dict[str, Bound]:
        metric, judge = self._task.fidelity, self.judge
        applies = metric.budget is not None and self._task.fidelity_applies(
            judge.graph, judge.remembered
        )
        if self._task.sets and (judge.split.samples.stand_in or not applies):
            return {SPREAD: Bound(max=SPREAD_BESIDE)}  # Of sets, it is a measure of the task's own.
        if not applies:
            return {SPREAD: Bound(max=SPREAD_ALONE)}
        if judge.split.samples.stand_in:
            return {SPREAD: Bound(max=SPREAD_ON_STAND_INS)}
        end = "min" if metric.better == "higher" else "max"
        bound = Bound.model_validate({end: metric.budget})
        return {metric.name: bound, SPREAD: Bound(max=SPREAD_BESIDE)}

    def _check_labels(self) -> None:
        lacking = [name for name, function in self._functions.items() if not function.measurable]
        if not self.judge.split.labelled:
            lacking += [name for name in self._declared if installed_metrics()[name].needs_labels]
        if lacking:
            other = self._options.option_for(self._task.fidelity.name, like=lacking[0])
            raise InputError(
                f"{self._options.option_for(lacking[0])} needs labelled samples. Give some, or "
                f"use {other}."
            )

    def _check_float_graph(self) -> None:
        graph, task = self.judge.graph, self._task
        for name in self._declared:
            is_own = _base(name) in task.metrics
            if is_own and (need := task.unmet_need(name, graph, self.judge.remembered[0].source)):
                raise self._refusal(name, need)
        error = self.measure(graph)
        for name in self.bounds:
            if name not in error.figures:
                need = f"a task and labels that give {name}, and '{task.task.name}' here does not"
                raise self._refusal(name, need)
        if not self.is_met(error):
            found = ", ".join(f"{name} {error.figures[name]:.4g}" for name in self.bounds)
            raise InputError(
                f"even in float the graph has {found} on these samples, and the budget is {self}. "
                "Widen it."
            )

    def _refusal(self, name: str, need: str) -> InputError:
        option = self._options.option_for(name)
        return InputError(f"{option} needs {need}. Use another budget.")

    def _warn_of_coarse_steps(self, warn: Callable[[str], None]) -> None:
        count = len(self.judge.split)
        for name in self._declared:
            metric, most = installed_metrics()[_base(name)], self.bounds[name].max
            if name != metric.name and metric.unit == "%" and most and most < 100 / count:
                warn(
                    f"{count} samples measure {metric.title.lower() or metric.name} in steps of "
                    f"{100 / count:.2g} points, coarser than {self._options.option_for(name)}. "
                    "Set data.tuning to a larger count."
                )


def _base(name: str) -> str:
    """A drop comes with its metric."""
    return name.removesuffix("_drop")
