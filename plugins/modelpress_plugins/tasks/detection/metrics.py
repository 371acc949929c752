"""Average precision, by COCO's own evaluator. A row is an image, with its `Detections`."""

import contextlib
import io
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from modelpress.api import Array, Rows
from modelpress_plugins.tasks.detection.boxes import Detections, areas

Target = Mapping[str, Array]


class MeanAveragePrecision:
    overlaps: ClassVar[Sequence[float] | None] = None
    """Default: COCO's ten."""
    most_per_class: ClassVar[int] = 100
    """How many of an image's boxes count."""

    def __init__(self) -> None:
        self._targets: list[Target] = []
        self._found: list[Detections] = []

    def add(self, rows: Rows) -> None:
        self._targets += self._truth(rows)
        self._found += list(rows.output)

    def value(self) -> float | None:
        by_class = self.by_class()
        # COCO adds an epsilon to each divisor, which would keep a perfect score below 100.
        return round(float(np.mean(list(by_class.values()))), 10) if by_class else None

    def by_class(self) -> dict[str | int, float]:
        """Of the classes that the truth has."""
        classes = sorted({int(label) for target in self._targets for label in target["labels"]})
        if not classes:
            return {}
        found = [vars(detections) for detections in self._found]
        with contextlib.redirect_stdout(io.StringIO()):
            evaluator = COCOeval(_coco(self._targets, classes), _coco(found, classes), "bbox")
            settings = evaluator.params
            settings.areaRng, settings.maxDets = settings.areaRng[:1], [self.most_per_class]
            settings.iouThrs = np.array(self.overlaps or settings.iouThrs)
            evaluator.evaluate()
            evaluator.accumulate()
        precisions = evaluator.eval["precision"].mean((0, 1, 3, 4))  # -1 if all are crowds.
        return {c: 100 * float(p) for c, p in zip(classes, precisions, strict=True) if p >= 0}

    def _truth(self, rows: Rows) -> Iterable[Target]:
        assert rows.labels is not None
        return list(rows.labels)


class MeanAveragePrecision50(MeanAveragePrecision):
    overlaps = (0.5,)


class BoxAgreement(MeanAveragePrecision50):
    most_per_class = 100_000

    def add(self, rows: Rows) -> None:
        self._targets += self._truth(rows)
        self._found += map(_with_area, rows.output)

    def _truth(self, rows: Rows) -> Iterable[Target]:
        confident = (_with_area(found).confident for found in rows.source)
        return [{"boxes": found.boxes, "labels": found.labels} for found in confident]


def _with_area(found: Detections) -> Detections:
    """A box without one overlaps nothing, not even itself."""
    return found.taken(areas(found.boxes) > 0)


def _coco(images: Sequence[Mapping[str, Any]], classes: Sequence[int]) -> COCO:
    annotations: list[dict[str, Any]] = []
    for number, image in enumerate(images):
        boxes = image["boxes"]
        columns = {
            "bbox": np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]),
            "category_id": image["labels"],
            "area": image.get("area", areas(boxes)),
            "iscrowd": image.get("iscrowd", np.zeros(len(boxes), int)),
            "score": image.get("scores", np.ones(len(boxes))),
        }
        for row in zip(*(column.tolist() for column in columns.values()), strict=True):
            ids = {"id": len(annotations) + 1, "image_id": number}
            annotations.append(ids | dict(zip(columns, row, strict=True)))
    coco = COCO()
    coco.dataset = {
        "images": [{"id": number} for number in range(len(images))],
        "categories": [{"id": label} for label in classes],
        "annotations": annotations,
    }
    coco.createIndex()
    return coco
