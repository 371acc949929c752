"""Object detection, and the metrics of boxes."""

from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt

from modelpress.api import Metric, Options, Task, hookimpl

_HERE = "modelpress_plugins.tasks.detection"

Share = Annotated[float, Field(ge=0, le=1)]


class DetectionOptions(Options):
    layout: Literal["yolo", "detr", "boxes"] | None = None
    """How to read the outputs. `yolo`: one array of boxes and class probabilities, before NMS.
    `detr`: logits and a box for each query. `boxes`: decoded boxes, scores and labels."""
    threshold: Share | None = None
    """Boxes that score above this are confident: `predict` gives them, and `box_agreement` takes
    the source's as truth. Default: 0.25 for `yolo`, else 0.5."""
    max_detections: PositiveInt = 300
    """The most boxes for one image."""
    nms_iou: Share = 0.7
    """For `yolo`: a box is dropped if it overlaps a better one of its class by more than this."""
    channels_last: bool | None = None
    """For `yolo`: whether the output is [batch, candidates, numbers]. Default: the numbers' axis
    is the one that fits `model.labels`, or else the shorter one."""
    objectness: bool | None = None
    """For `yolo`: whether an objectness follows the box, as in YOLOv5. Default: as the count of
    `model.labels` shows."""
    activation: Literal["softmax", "sigmoid"] | None = None
    """For `detr`: `softmax` if the last class is "no object". Default: that, unless there is one
    logit for each of `model.labels`."""
    normalized: bool | None = None
    """Whether boxes are shares of the input's sides, and not pixels. Default: only for `detr`."""


@hookimpl
def modelpress_tasks() -> list[Task]:
    return [
        Task(
            name="object-detection",
            summary="A box, a class and a score for each object in an image.",
            handler=f"{_HERE}.handler:Detection",
            label="mapping",
            metrics=("map", "map50"),
            fidelity="box_agreement",
            options=DetectionOptions,
        )
    ]


@hookimpl
def modelpress_metrics() -> list[Metric]:
    percent: dict[str, Any] = {"better": "higher", "unit": "%"}
    labelled: dict[str, Any] = {
        **percent,
        "needs_labels": True,
        "needs": "evaluate, a detector and samples with boxes",
        "decimals": 2,
    }
    return [
        Metric(
            name="map",
            summary="COCO's mean average precision, over the overlaps from 0.5 to 0.95.",
            measure=f"{_HERE}.metrics:MeanAveragePrecision",
            title="mAP",
            gives_way_to=("map_drop",),
            **labelled,
        ),
        Metric(
            name="map50",
            summary="COCO's mean average precision at an overlap of 0.5.",
            measure=f"{_HERE}.metrics:MeanAveragePrecision50",
            title="mAP50",
            in_table=False,
            **labelled,
        ),
        Metric(
            name="box_agreement",
            summary="mAP at an overlap of 0.5, with the source's confident boxes as truth.",
            measure=f"{_HERE}.metrics:BoxAgreement",
            perfect=100,
            budget=95,
            limit=75,
            needs="evaluate, and samples in which a detector finds something",
            title="Box agreement",
            short_title="Agree",
            decimals=1,
            gives_way_to=("map",),
            **percent,
        ),
    ]
