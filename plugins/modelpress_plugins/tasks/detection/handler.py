"""Detection's `TaskHandler`."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from modelpress.api import (
    AbstractModel,
    Array,
    Batch,
    Code,
    Graph,
    InputError,
    Preprocess,
    Rows,
    StageError,
    Task,
    TaskHandler,
)
from modelpress_plugins.tasks.detection import DetectionOptions
from modelpress_plugins.tasks.detection.boxes import Detections
from modelpress_plugins.tasks.detection.framing import (
    Framing,
    input_frame,
    takes_photos,
    whole_frame,
)
from modelpress_plugins.tasks.detection.layouts import LAYOUTS, Decoded, Detr, Yolo
from modelpress_plugins.tasks.detection.sets import BoxSets, QuerySets
from modelpress_plugins.tasks.detection.targets import checked_target

FEWEST_BOXES = 8
"""With fewer confident ones, `box_agreement` is too coarse for a budget."""

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_UNKNOWN_FRAME = (
    "model.preprocess is a function, so nothing says where a box lies in the photo. Give it as "
    "settings, or give tensors with boxes in their pixels from a `python` data source."
)


class Detection(TaskHandler):
    takes_tensors = True

    def __init__(self, task: Task, options: DetectionOptions, model: AbstractModel) -> None:
        super().__init__(task, options, model)
        name = options.layout or "boxes"  # `check_outputs` refuses a model without one.
        self._layout = layout = LAYOUTS[name](options, self.labels)
        stated = options.normalized
        self._is_normalized = layout.is_normalized if stated is None else stated
        if isinstance(layout, Detr):
            self.sets = QuerySets(layout)
        elif isinstance(layout, Decoded):
            self.sets = BoxSets(layout)
        if not isinstance(self.preprocess, Code):
            given = self.preprocess or Preprocess()
            self.preprocess = whole_frame(given, name, self.inputs, self.dims)
        self._lost_labels = False

    @cached_property
    def _framing(self) -> Framing:
        if not isinstance(self.preprocess, Preprocess):
            raise InputError(_UNKNOWN_FRAME)
        return Framing(self.preprocess, self.inputs, self.dims)

    def check_outputs(self, outputs: Sequence[Array]) -> list[str]:
        if self.options.layout is None:
            raise InputError(
                "nothing says how to read the detector's outputs. Give model.task as "
                "{uses: object-detection, layout: yolo}, or detr, or boxes."
            )
        self._layout.check(outputs)
        self.options = self.options.model_copy(update=self._layout.found_options(outputs))
        batch = self.inputs[0].shape[0]
        count, images = self.dims.get(str(batch), batch), len(self._layout.read(outputs))
        is_per_image = (
            isinstance(self._layout, Decoded) and self._layout.places(outputs)[0].row is None
        )
        if images != count or (is_per_image and isinstance(batch, str)):
            raise InputError(
                f"the model gives boxes for a fixed count of {images} image(s), and its batch is "
                f"{batch!r}. Fix the batch at {images} in model.inputs."
            )
        settings = self.preprocess
        if isinstance(settings, Preprocess) and takes_photos(self.inputs) and self._framing.crops:
            return [
                "model.preprocess crops photos, so objects at their edges are lost. Remove its "
                "`crop` and `resize`, or set its `fit` to contain or stretch."
            ]
        return []

    def checked_mapping(
        self, label: Mapping[str, Array], outputs: Sequence[Array], where: str
    ) -> Mapping[str, Array]:
        return checked_target(label, self._layout.class_count(outputs), where)

    def prepare(self, raw: Sequence[Any]) -> list[Array]:
        return self._framing.prepare(raw)

    def decode(self, outputs: Sequence[Array], raw: Sequence[Any]) -> list[Any]:
        return [
            [
                {
                    "label": self._name(int(label)),
                    "score": float(score),
                    "box": dict(zip(_CORNERS, box.tolist(), strict=True)),
                }
                for box, score, label in zip(found.boxes, found.scores, found.labels, strict=True)
            ]
            for found in (each.confident for each in self._in_photos(outputs, raw))
        ]

    def _name(self, label: int) -> str:
        if self.labels is not None and label >= len(self.labels):
            raise InputError(
                f"the model gives the class {label}, and model.labels has {len(self.labels)} "
                "names. Give one for each class from 0, with the background if it is one."
            )
        return f"LABEL_{label}" if self.labels is None else self.labels[label]

    def _in_photos(self, outputs: Sequence[Array], raw: Sequence[Any]) -> list[Detections]:
        return [
            replace(found, boxes=self._framing.in_photo(found.boxes, x.size, self._is_normalized))
            for found, x in zip(self._layout.read(outputs), raw, strict=False)
        ]

    def _detections(self, batch: Batch, outputs: Sequence[Array]) -> list[Detections]:
        """In the photos' pixels if those are known, and else in the input's."""
        if batch.raw is not None and not isinstance(self.preprocess, Code):
            return self._in_photos(outputs, batch.raw)
        every = self._layout.read(outputs)
        if not self._is_normalized:
            return every
        frames = (np.tile(input_frame(batch.inputs, row), 2) for row in range(len(every)))
        return [replace(x, boxes=x.boxes * frame) for x, frame in zip(every, frames, strict=True)]

    def rows(self, batch: Batch, outputs: Sequence[Array], source: Sequence[Array]) -> Rows | None:
        """A row for each image, with all its `Detections`, confident or not."""
        wanted, count = self._detections(batch, source), len(batch.inputs[0]) - batch.filler
        try:
            actual = self._detections(batch, outputs)
        except InputError as error:
            raise StageError(f"its outputs cannot be read as the source's are: {error}") from error
        if len(actual) != len(wanted):
            raise StageError(f"it gives boxes for {len(actual)} images, not {len(wanted)}.")
        labels = None if batch.labels is None else batch.labels[:count]
        if labels is not None and batch.raw is not None and isinstance(self.preprocess, Code):
            labels, self._lost_labels = None, True
        return Rows(np.array(actual[:count]), np.array(wanted[:count]), labels, np.arange(count))

    def applicable(
        self, source: Mapping[str, float], labelled: bool, warn: Callable[[str], None]
    ) -> Collection[str]:
        if self._lost_labels:
            warn(f"map is not measured: {_UNKNOWN_FRAME}")
        if source.get("map50", 100) < 1:
            warn(
                f"the source's map50 is {source['map50']:.2g}%, so map_drop shows nothing. Check "
                "model.labels, the preprocessing and the task's layout."
            )
        if self.metrics and "box_agreement" not in source:
            warn(
                f"the source scores no box above {self._layout.threshold:g}, so there is no "
                "box_agreement. Give photos of its objects, or lower the task's threshold."
            )
        return self.metrics.keys()

    def fidelity_applies(
        self, graph: Graph, examples: Sequence[tuple[Batch, Sequence[Array]]]
    ) -> bool:
        every = (found for _, outputs in examples for found in self._layout.read(outputs))
        return sum(len(found.confident.scores) for found in every) >= FEWEST_BOXES

    def losses(
        self,
        source: Sequence[Array],
        labels: Array | None,
        options: Any,
        warn: Callable[[str], None],
    ) -> tuple[Callable[..., Mapping[int, Any]] | None, Callable[..., Any] | None]:
        from modelpress_plugins.tasks.detection import losses  # It imports torch.

        if isinstance(self._layout, Yolo):
            return losses.YoloLoss(*self._layout.form(source)), None
        if isinstance(self._layout, Detr):
            return losses.DetrLoss(*self._layout.form(source)), None
        raise InputError(
            "distill cannot train a detector of the layout 'boxes': a box that its threshold or "
            "NMS drops has no gradient. Make the model return its candidates, as for the layout "
            "'yolo', or remove the stage."
        )
