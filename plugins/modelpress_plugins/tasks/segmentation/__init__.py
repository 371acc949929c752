"""Semantic segmentation: a class for each pixel of a photo."""

from typing import Literal

from pydantic import FiniteFloat, StrictInt

from modelpress.api import Metric, Options, Task, hookimpl

_HERE = "modelpress_plugins.tasks.segmentation"


class SegmentationOptions(Options):
    layout: Literal["auto", "channels_first", "channels_last", "indices"] = "auto"
    """Where the output has its classes, or `indices` if it has chosen among them already. `auto`
    goes by the output's type and shape."""
    threshold: FiniteFloat | None = None
    """For an output of one channel: the value above which a pixel has class 1. Default: 0.5 for a
    map that lies between 0 and 1, and 0 for logits."""
    ignore_label: StrictInt | Literal["auto"] | None = "auto"
    """The label of pixels that `miou` leaves out. `auto` is 255, unless that is a class."""
    stretches: bool = False
    """Set it if a `model.preprocess` function stretches the whole photo over the input. Otherwise
    it is not known where such a function puts the photo, and there is no `miou`."""


@hookimpl
def modelpress_tasks() -> list[Task]:
    return [
        Task(
            name="image-segmentation",
            summary="A class for each pixel of an image.",
            handler=f"{_HERE}.handler:Segmentation",
            label="mask",
            metrics=("miou",),
            fidelity="mask_agreement",
            options=SegmentationOptions,
        )
    ]


@hookimpl
def modelpress_metrics() -> list[Metric]:
    return [
        Metric(
            name="miou",
            summary="Each class's intersection over union with the labelled masks, averaged.",
            better="higher",
            unit="%",
            needs_labels=True,
            measure=f"{_HERE}.metrics:MeanIoU",
            needs="evaluate, the task image-segmentation and samples with masks",
            title="mIoU",
            decimals=2,
            gives_way_to=("miou_drop",),
        ),
        Metric(
            name="mask_agreement",
            summary="The mIoU with the source's masks as truth.",
            better="higher",
            unit="%",
            measure=f"{_HERE}.metrics:MaskAgreement",
            perfect=100,
            budget=95,
            limit=80,
            needs="evaluate, and the task image-segmentation",
            title="Mask agreement",
            short_title="Agree",
            decimals=1,
        ),
    ]
