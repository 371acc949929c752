"""Accuracy, and closeness to the source, over the evaluation samples."""

from collections.abc import Mapping
from typing import Any

from pydantic import field_validator

from modelpress.api import Code, Options, Stage, hookimpl

METRICS = ("top1", "top5", "top1_drop", "agreement", "kl")
_OTHER_STAGES = ("max_error", "latency_ms", "latency_p95_ms", "speedup", "size_mb", "macs")


class EvaluateOptions(Options):
    output: int | str | None = 0
    """The output that holds a score per class, by position or name; `null` if none does."""
    class_axis: int | None = None
    """For scores with more axes than [batch, classes]: each other position counts as a sample."""
    metrics: Mapping[str, Code] = {}
    """Your own, as `name: file.py:function`, or a list of functions that lend their names."""

    @field_validator(
        "metrics", mode="before", json_schema_input_type=dict[str, str] | list[str] | str
    )
    @classmethod
    def _named_after_functions(cls, value: Any) -> Any:
        functions = [value] if isinstance(value, str) else value
        if not isinstance(functions, list):
            return value
        named = {str(function).rpartition(":")[2]: function for function in functions}
        if len(named) < len(functions):
            raise ValueError("two functions have the same name. Write `name: file.py:function`")
        return named

    @field_validator("metrics")
    @classmethod
    def _new_names(cls, metrics: Mapping[str, Code]) -> Mapping[str, Code]:
        for name in metrics:
            if name in METRICS + _OTHER_STAGES or not name.replace("-", "_").isidentifier():
                raise ValueError(f"'{name}' is a built-in metric, or not one word. Rename it")
        return metrics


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
            metrics=lambda options: (*METRICS, *options.metrics),
        )
    ]
