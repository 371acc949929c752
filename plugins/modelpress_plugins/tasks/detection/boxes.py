"""One image's detections, and the geometry of boxes given as xmin, ymin, xmax and ymax."""

from dataclasses import dataclass

import numpy as np

from modelpress.api import Array


@dataclass(frozen=True)
class Detections:
    """What a metric is given for each image, best first."""

    boxes: Array
    """[count, 4]"""
    scores: Array
    labels: Array
    """Class indices."""
    threshold: float = 0.0
    """The score above which a box is confident."""

    def taken(self, rows: Array) -> "Detections":
        return Detections(self.boxes[rows], self.scores[rows], self.labels[rows], self.threshold)

    def best(self, count: int) -> "Detections":
        """Without those that hold NaN or infinity."""
        order = np.argsort(-self.scores, kind="stable")
        is_finite = np.isfinite(self.scores) & np.isfinite(self.boxes).all(1)
        return self.taken(order[is_finite[order]][:count])

    @property
    def confident(self) -> "Detections":
        return self.taken(self.scores > self.threshold)


def corners(boxes: Array) -> Array:
    """From centres and sizes."""
    centres, sizes = boxes[..., :2].astype(np.float64), boxes[..., 2:]
    return np.concatenate([centres - sizes / 2, centres + sizes / 2], -1)


def areas(boxes: Array) -> Array:
    return (boxes[..., 2:] - boxes[..., :2]).clip(0).prod(-1)


def overlaps(first: Array, second: Array) -> Array:
    """Intersection over union, for each pair. It is 1 for equal boxes, even without an area."""
    first, second = first[:, None], second[None]
    low, high = np.maximum(first, second)[..., :2], np.minimum(first, second)[..., 2:]
    shared = (high - low).clip(0).prod(-1)
    union = areas(first) + areas(second) - shared
    return np.divide(shared, union, out=1.0 * (first == second).all(-1), where=union > 0)


def suppressed(found: Detections, most_overlap: float, count: int) -> Detections:
    """Non-maximum suppression within each class, of detections that come best first."""
    kept: list[int] = []
    alive = np.full(len(found.scores), True)
    while len(kept) < count and alive.any():
        kept.append(best := int(alive.argmax()))
        alive[best] = False
        rivals = np.flatnonzero(alive & (found.labels == found.labels[best]))
        alive[rivals] = overlaps(found.boxes[[best]], found.boxes[rivals])[0] <= most_overlap
    return found.taken(np.array(kept, int))
