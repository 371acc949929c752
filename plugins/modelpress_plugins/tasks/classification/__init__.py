"""Classification of images and texts, and the metrics of class scores."""

from typing import Any, Literal

from pydantic import PositiveInt

from modelpress.api import Metric, Options, Task, hookimpl

_HERE = "modelpress_plugins.tasks.classification"


class ClassificationOptions(Options):
    top_k: PositiveInt | None = 5
    """How many classes a result lists. `null` lists all."""
    function_to_apply: Literal["auto", "softmax", "sigmoid", "none"] = "auto"
    """What makes a result's scores. `auto` is a softmax, unless they sum to one already."""


@hookimpl
def modelpress_tasks() -> list[Task]:
    shared: dict[str, Any] = {
        "handler": f"{_HERE}.handler:Classification",
        "label": "class",
        "metrics": ("top1", "top5", "agreement"),
        "fidelity": "kl",
        "options": ClassificationOptions,
    }
    return [
        Task(name="image-classification", summary="A score per class for an image.", **shared),
        Task(name="text-classification", summary="A score per class for a text.", **shared),
        Task(
            name="auto",
            summary="For a model without a task: class scores, if its output looks like them.",
            fallback=True,
            **shared,
        ),
    ]


@hookimpl
def modelpress_metrics() -> list[Metric]:
    accuracy: dict[str, Any] = {
        "better": "higher",
        "unit": "%",
        "needs_labels": True,
        "needs": "evaluate, class scores and labelled samples",
        "decimals": 2,
    }
    return [
        Metric(
            name="top1",
            summary="How often the best class is the label.",
            measure=f"{_HERE}.metrics:top1",
            title="Top-1",
            gives_way_to=("top1_drop",),
            **accuracy,
        ),
        Metric(
            name="top5",
            summary="How often the label is among the five best classes.",
            measure=f"{_HERE}.metrics:top5",
            title="Top-5",
            in_table=False,
            **accuracy,
        ),
        Metric(
            name="agreement",
            summary="How often the best class is the source's.",
            better="higher",
            unit="%",
            measure=f"{_HERE}.metrics:agreement",
            perfect=100,
            needs="evaluate, and an output with a score per class",
            title="Agreement",
            short_title="Agree",
            decimals=1,
            gives_way_to=("top1",),
        ),
        Metric(
            name="kl",
            summary="The mean KL divergence from the source's class probabilities, in nats.",
            better="lower",
            measure=f"{_HERE}.metrics:kl",
            perfect=0,
            budget=0.012,
            needs="evaluate, and an output that is one distribution over classes",
            title="KL",
            gives_way_to=("spread_error", "max_error"),
        ),
    ]
