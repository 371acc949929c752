"""Reading a detector's outputs, in the units of its input."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from modelpress.api import Array, InputError
from modelpress_plugins.tasks.detection import DetectionOptions
from modelpress_plugins.tasks.detection.boxes import Detections, corners, suppressed

LOWEST_SCORE, MOST_CANDIDATES = 0.001, 30_000
"""What goes into NMS. Average precision gains next to nothing from more."""


class Layout(ABC):
    usual_threshold: ClassVar[float] = 0.5
    is_normalized: ClassVar[bool] = False

    def __init__(self, options: DetectionOptions, labels: Sequence[str] | None) -> None:
        self.options, self._names = options, None if labels is None else len(labels)
        self.threshold = self.usual_threshold if options.threshold is None else options.threshold

    @abstractmethod
    def read(self, outputs: Sequence[Array]) -> list[Detections]:
        """For each image of a batch, however low their scores."""

    def class_count(self, outputs: Sequence[Array]) -> int | None:
        return self._names

    def found_options(self, outputs: Sequence[Array]) -> dict[str, Any]:
        """The options that the outputs and the class names imply. Some stages have no names."""
        return {}

    def check(self, outputs: Sequence[Array]) -> None:
        """Refuse a source whose values show that it has another layout."""
        self.read(outputs)

    def _misfit(self, outputs: Sequence[Array], wanted: str) -> InputError:
        found = ", ".join(f"{array.dtype}{list(array.shape)}" for array in outputs[:9])
        return InputError(
            f"the layout '{self.options.layout}' reads {wanted}, and the model gives {found}. "
            "Set another layout in model.task, or choose the outputs with model.outputs."
        )

    def _check_scores(self, scores: Array) -> None:
        if ((scores < -0.01) | (scores > 1.01)).any():
            raise InputError(
                f"the layout '{self.options.layout}' reads scores between 0 and 1, and the model's "
                f"lie between {scores.min():.3g} and {scores.max():.3g}. Make it apply its sigmoid "
                "or softmax, or set another layout in model.task."
            )


class Yolo(Layout):
    """The first output: for each candidate a centre, a size, perhaps an objectness, and classes."""

    usual_threshold = 0.25

    def form(self, outputs: Sequence[Array]) -> tuple[int, bool]:
        """The axis of a candidate's numbers, and whether they hold an objectness."""
        shape, stated = outputs[0].shape, self.options.objectness
        if len(shape) != 3 or outputs[0].dtype.kind != "f" or max(shape[1:]) < 5:
            raise self._misfit(outputs, "[batch, 4 + classes, candidates] or its transpose")
        axes = sorted((axis for axis in (1, 2) if shape[axis] > 4), key=shape.__getitem__)
        if self.options.channels_last is not None:
            axes = [1 + self.options.channels_last]
        choices = (False, True) if stated is None else (stated,)
        if self._names is not None:
            forms = [(a, has) for a in axes for has in choices if shape[a] == 4 + has + self._names]
            if not forms:
                raise InputError(
                    f"model.labels has {self._names} names, which does not fit the output of the "
                    f"shape {list(shape)}: 4 numbers for the box, perhaps an objectness, and one "
                    "for each class. Give one name for each class, and check `objectness`."
                )
            return forms[0]
        if shape[axes[0]] == 5:
            return axes[0], False
        if stated is None and axes[0] == 2:
            raise InputError(
                f"the output of the shape {list(shape)} may have {shape[2] - 4} classes, or an "
                f"objectness and {shape[2] - 5}. Name the classes in model.labels, or set "
                "`objectness` in model.task."
            )
        return axes[0], bool(stated)

    def found_options(self, outputs: Sequence[Array]) -> dict[str, Any]:
        axis, has_objectness = self.form(outputs)
        return {"channels_last": axis == 2, "objectness": has_objectness}

    def class_count(self, outputs: Sequence[Array]) -> int:
        axis, has_objectness = self.form(outputs)
        return outputs[0].shape[axis] - 4 - has_objectness

    def check(self, outputs: Sequence[Array]) -> None:
        self._check_scores(np.moveaxis(outputs[0], self.form(outputs)[0], 2)[..., 4:])

    def read(self, outputs: Sequence[Array]) -> list[Detections]:
        axis, has_objectness = self.form(outputs)
        results = []
        for rows in np.moveaxis(outputs[0], axis, 2):
            scores = rows[:, 5:] * rows[:, 4:5] if has_objectness else rows[:, 4:]
            found = Detections(
                corners(rows[:, :4]), scores.max(1), scores.argmax(1), self.threshold
            )
            found = found.taken(found.scores > min(LOWEST_SCORE, self.threshold))
            limits = self.options.nms_iou, self.options.max_detections
            results.append(suppressed(found.best(MOST_CANDIDATES), *limits))
        return results


class Detr(Layout):
    """For each query, logits and a box's centre and size. There is no NMS."""

    is_normalized = True

    def form(self, outputs: Sequence[Array]) -> tuple[int, int, bool]:
        """The positions of the logits and of the boxes, and whether a softmax makes the scores."""
        arrays = {i: x for i, x in enumerate(outputs) if x.ndim == 3 and x.dtype.kind == "f"}
        pairs = [
            (logits, boxes)
            for logits in arrays
            for boxes in arrays
            if logits != boxes and arrays[boxes].shape == (*arrays[logits].shape[:2], 4)
        ]
        if not pairs:
            raise self._misfit(outputs, "[batch, queries, classes] and [batch, queries, 4]")
        logits, boxes = pairs[0]
        # With four logits, only the values tell the two apart.
        if (boxes, logits) in pairs and _are_shares(arrays[logits]) > _are_shares(arrays[boxes]):
            logits, boxes = boxes, logits
        width, stated = arrays[logits].shape[2], self.options.activation
        is_softmax = stated == "softmax" if stated else width not in (1, self._names)
        if self._names not in (None, width, width - is_softmax):
            raise InputError(
                f"model.labels has {self._names} names, and the model gives {width} logits for "
                "each query. Give one name for each class, in order."
            )
        return logits, boxes, is_softmax

    def found_options(self, outputs: Sequence[Array]) -> dict[str, Any]:
        return {"activation": "softmax" if self.form(outputs)[2] else "sigmoid"}

    def class_count(self, outputs: Sequence[Array]) -> int:
        logits, _, is_softmax = self.form(outputs)
        return outputs[logits].shape[2] - is_softmax

    def probabilities(self, logits: Array, is_softmax: bool) -> Array:
        """Of each class but "no object"."""
        logits = logits.astype(np.float64)
        with np.errstate(invalid="ignore"):
            if is_softmax:
                return np.exp(logits - np.logaddexp.reduce(logits, -1, keepdims=True))[..., :-1]
            return np.exp(-np.logaddexp(0, -logits))

    def read(self, outputs: Sequence[Array]) -> list[Detections]:
        logits, position, is_softmax = self.form(outputs)
        results = []
        probabilities = self.probabilities(outputs[logits], is_softmax)
        for scores, boxes in zip(probabilities, corners(outputs[position]), strict=True):
            if is_softmax:
                queries, labels = np.arange(len(scores)), scores.argmax(1)
            else:  # One query may stand for several classes.
                queries, labels = np.indices(scores.shape).reshape(2, -1)
            found = Detections(boxes[queries], scores[queries, labels], labels, self.threshold)
            results.append(found.best(self.options.max_detections))
        return results


class Place(NamedTuple):
    """Where one image's rows lie among a batch's outputs."""

    positions: list[int]
    """Of the boxes, the scores and the labels (or of one output with all three), and of any others
    that have a row for each box."""
    row: int | None
    """The image's index along their first axis, if they hold the whole batch."""

    def arrays(self, outputs: Sequence[Array]) -> list[Array]:
        return [outputs[i] if self.row is None else outputs[i][self.row] for i in self.positions]


class Decoded(Layout):
    """Corners, scores and labels, in any order: for the whole batch, or again for each image."""

    def places(self, outputs: Sequence[Array]) -> list[Place]:
        if len(outputs) == 1 and outputs[0].ndim in (2, 3) and outputs[0].shape[-1] == 6:
            rows = [None] if outputs[0].ndim == 2 else range(len(outputs[0]))
            return [Place([0], row) for row in rows]
        for rank in (2, 3):
            boxes = [i for i, x in enumerate(outputs) if x.shape[rank - 1 :] == (4,)]
            if not boxes or len(outputs) % len(boxes):
                continue
            step = len(outputs) // len(boxes)
            groups = [
                _group(outputs, box, range(i * step, (i + 1) * step)) for i, box in enumerate(boxes)
            ]
            if all(groups) and rank == 2:
                return [Place(group, None) for group in groups]
            if all(groups) and len(groups) == 1:
                return [Place(groups[0], row) for row in range(len(outputs[boxes[0]]))]
        raise self._misfit(outputs, "boxes [count, 4], float scores [count] and labels [count]")

    def rows_at(self, place: Place, outputs: Sequence[Array]) -> Detections:
        """In the outputs' own order."""
        first, *others = place.arrays(outputs)
        boxes, scores, labels = (first, *others[:2]) if others else (first[:, :4], *first.T[4:])
        labels = np.rint(np.nan_to_num(labels)).astype(np.int64)
        return Detections(boxes.astype(np.float64), scores, labels, self.threshold)

    def check(self, outputs: Sequence[Array]) -> None:
        for found in self.read(outputs):
            self._check_scores(found.scores)

    def read(self, outputs: Sequence[Array]) -> list[Detections]:
        every = (self.rows_at(place, outputs) for place in self.places(outputs))
        # Outputs of a fixed size are filled up with a score of 0, or a label of -1.
        real = (found.taken((found.scores != 0) & (found.labels >= 0)) for found in every)
        return [found.best(self.options.max_detections) for found in real]


LAYOUTS: dict[str, type[Layout]] = {"yolo": Yolo, "detr": Detr, "boxes": Decoded}


def _are_shares(array: Array) -> bool:
    return bool(((array >= 0) & (array <= 1)).all())


def _group(outputs: Sequence[Array], boxes: int, among: range) -> list[int]:
    """`Place.positions`, or none if the scores or the labels are missing or ambiguous."""
    rows = outputs[boxes].shape[:-1]
    per_box = [i for i in among if i != boxes and outputs[i].shape[: len(rows)] == rows]
    flat = [i for i in per_box if outputs[i].shape == rows]
    floats = [i for i in flat if outputs[i].dtype.kind == "f"]
    if len(flat) != 2 or not floats:
        return []
    # Of two float outputs, the labels are the one with whole numbers, or else the larger ones.
    scores = max(floats, key=lambda i: (bool((outputs[i] % 1).any()), _are_shares(outputs[i])))
    return [
        boxes,
        scores,
        *(i for i in flat if i != scores),
        *(i for i in per_box if i not in flat),
    ]
