"""Accuracy, and closeness to the source, over the evaluation samples."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field, field_validator

from modelpress.api import Code, Options, Stage, hookimpl, installed_metrics, suggest

_RESERVED = {
    *("top1", "top5", "top1_drop", "agreement", "kl", "max_error"),
    *("latency_ms", "latency_p95_ms", "speedup", "size_mb", "macs"),
}
"""A function may take the name of any other metric, so that no new plugin breaks a recipe."""


class EvaluateOptions(Options):
    output: int | str | None = 0
    """The output that the task's metrics read, by position or name; `null` for none of them."""
    class_axis: int | None = None
    """For scores with more axes than [batch, classes]: each other position counts as a sample."""
    metrics: Mapping[str, Code | None] = {}
    """More metrics: a list of plugins' by name and of your own as `file.py:function`, or a mapping
    of `name: file.py:function`."""
    examples: int = Field(default=4, ge=0, le=50)
    """How many of each build's worst samples the report shows. With 0, none of your photos or
    texts reach the run's folder or MLflow."""
    device: str = "cpu"
    """The torch device that runs the source, such as `cuda`. Builds always run on the CPU."""

    @field_validator(
        "metrics", mode="before", json_schema_input_type=dict[str, str | None] | list[str] | str
    )
    @classmethod
    def _named_after_functions(cls, value: Any) -> Any:
        functions = [value] if isinstance(value, str) else value
        if not isinstance(functions, list):
            return value
        named = {str(f).rpartition(":")[2]: f if ":" in str(f) else None for f in functions}
        if len(named) < len(functions):
            raise ValueError("two functions have the same name. Write `name: file.py:function`")
        return named

    @field_validator("metrics")
    @classmethod
    def _usable_names(cls, metrics: Mapping[str, Code | None]) -> Mapping[str, Code | None]:
        for name, code in metrics.items():
            if code is None and name not in (known := _measurable()):
                raise ValueError(
                    f"'{name}' is neither file.py:function nor a metric that evaluate can measure. "
                    f"{suggest(name, known)} `deploy plugins list` shows any plugin that failed to "
                    "load."
                )
            if code and (name in _RESERVED or not name.replace("-", "_").isidentifier()):
                raise ValueError(f"'{name}' is a built-in metric, or not one word. Rename it")
        return metrics


def _measurable() -> list[str]:
    return [name for name, metric in installed_metrics().items() if metric.measure]


@hookimpl
def modelpress_stages() -> list[Stage]:
    return [
        Stage(
            name="evaluate",
            summary="Measure every build's accuracy, and its agreement with the source.",
            takes="builds",
            gives="metrics",
            run="modelpress_plugins.measuring.evaluate.stage:run",
            options=EvaluateOptions,
            splits=("evaluation",),
            metrics=lambda options: (*_measurable(), *options.metrics),
        )
    ]
