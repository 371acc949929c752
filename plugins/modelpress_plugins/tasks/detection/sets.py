"""Comparing two results of one detector, whatever the order and the count of their boxes."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from modelpress.api import Array, OutputSets
from modelpress_plugins.tasks.detection.boxes import Detections, corners, overlaps
from modelpress_plugins.tasks.detection.layouts import Decoded, Detr

TIE = 1e-5
"""Scores closer than this share of their size come out in either order in float32."""

TWINS_PER_STRAY = 3
"""A tie among a detector's proposals, which its outputs do not show, changes a few doubtful boxes.
One of those is forgiven for this many boxes that are equal."""

Outputs = Sequence[Array]


class QuerySets(OutputSets):
    """Queries that an encoder ranks, as RT-DETR's does, change places at the slightest error."""

    def __init__(self, layout: Detr) -> None:
        self._layout = layout

    def positions(self, outputs: Outputs) -> Collection[int]:
        logits, boxes, _ = self._layout.form(outputs)
        alike = [i for i, x in enumerate(outputs) if x.shape[:2] == outputs[logits].shape[:2]]
        return [logits, boxes, *(i for i in alike if i not in (logits, boxes))]

    def aligned(
        self, outputs: Outputs, expected: Outputs, tolerance: float
    ) -> tuple[list[Array], list[Array]]:
        from scipy.spatial.distance import cdist

        positions, moved = list(self.positions(expected)), list(map(np.array, outputs))
        if any(outputs[i].shape != expected[i].shape for i in positions):
            return moved, list(expected)
        for image in range(len(expected[positions[0]])):
            got, want = (
                np.hstack([side[i][image] / _size(expected[i]) for i in positions[:2]])
                for side in (outputs, expected)
            )
            _, order = _assignment(cdist(want, got, "sqeuclidean"))
            for i in positions:
                moved[i][image] = outputs[i][image][order]
        return moved, list(expected)

    def mismatch(self, outputs: Outputs, expected: Outputs) -> tuple[float, float]:
        logits, boxes, is_softmax = self._layout.form(expected)
        others = list(self.positions(expected))[2:]
        totals = np.zeros(2)
        for image in range(len(expected[logits])):
            got, want = (
                (
                    self._layout.probabilities(side[logits][image], is_softmax),
                    corners(side[boxes][image]),
                    [side[i][image] for i in others],
                )
                for side in (outputs, expected)
            )
            totals += _mismatch(got, want)
        return float(totals[0]), float(totals[1])


class BoxSets(OutputSets):
    """After thresholds and NMS, the count differs too."""

    def __init__(self, layout: Decoded) -> None:
        self._layout = layout

    def positions(self, outputs: Outputs) -> Collection[int]:
        return {i for place in self._layout.places(outputs) for i in place.positions}

    def aligned(
        self, outputs: Outputs, expected: Outputs, tolerance: float
    ) -> tuple[list[Array], list[Array]]:
        """The rows of all images come one after the other."""
        parts: list[dict[int, list[Array]]] = [{}, {}]
        for place in self._layout.places(expected):
            found = [self._layout.rows_at(place, side) for side in (outputs, expected)]
            pairs = _pairs(found[0], found[1], tolerance)
            for side, rows, by_position in zip((outputs, expected), pairs.T, parts, strict=True):
                for position, array in zip(place.positions, place.arrays(side), strict=True):
                    zeros = np.zeros((1, *array.shape[1:]), array.dtype)
                    by_position.setdefault(position, []).append(
                        np.concatenate([array, zeros])[rows]
                    )
        got, want = (
            [np.concatenate(own[i]) if i in own else array for i, array in enumerate(side)]
            for side, own in zip((outputs, expected), parts, strict=True)
        )
        return got, want

    def mismatch(self, outputs: Outputs, expected: Outputs) -> tuple[float, float]:
        totals = np.zeros(2)
        for place in self._layout.places(expected):
            found = [self._layout.rows_at(place, side) for side in (outputs, expected)]
            classes = np.union1d(found[0].labels, found[1].labels)
            sides = []
            for side, own, other in zip((outputs, expected), found, found[::-1], strict=True):
                kept = ~_is_chosen_by_tie(own, other)
                scores = own.scores[:, None] * (own.labels[:, None] == classes)
                others = [array[kept] for array in place.arrays(side)[3:]]
                sides.append((scores[kept], own.boxes[kept], others))
            totals += _mismatch(*sides)
        return float(totals[0]), float(totals[1])


_Members = tuple[Array, Array, Sequence[Array]]
"""Scores by class, boxes, and whatever else has a row for each box, such as masks."""


def _mismatch(got: _Members, want: _Members) -> tuple[float, float]:
    """A box weighs its squared score, so that hundreds of doubtful ones do not drown the others.

    Two that are matched share the lesser weight in each class, times their overlap.
    """
    scores = [np.nan_to_num(side[0].astype(np.float64)).clip(0, 1) for side in (got, want)]
    with np.errstate(all="ignore"):
        overlap = np.nan_to_num(overlaps(got[1], want[1]))
        rows, columns = _assignment(-overlap * (scores[0] @ scores[1].T))
        likeness = overlap[rows, columns]
        for first, second in zip(got[2], want[2], strict=True):
            gaps = _norms(first[rows].astype(np.float64) - second[columns])
            errors = np.where(gaps == 0, 0, gaps / _norms(second[columns]))
            likeness = np.minimum(likeness, np.nan_to_num(1 - errors).clip(0))
    shared = np.square(np.minimum(scores[0][rows], scores[1][columns])).sum(1) @ likeness
    whole = sum(np.square(side).sum() for side in scores)
    return max(whole - 2 * shared, 0.0), whole


def _pairs(got: Detections, want: Detections, tolerance: float) -> Array:
    """[count, 2] rows to compare, with -1 for a box that one side lacks."""
    gaps = np.maximum(
        np.abs(got.boxes[:, None] - want.boxes).max(2) / _size(want.boxes),
        np.abs(got.scores[:, None] - want.scores) / _size(want.scores),
    )
    gaps = np.where(got.labels[:, None] == want.labels, np.nan_to_num(gaps, nan=1).clip(max=1), 1)
    rows, columns = _assignment(gaps + (gaps > tolerance))
    is_twin = gaps[rows, columns] <= tolerance
    twins = np.stack([rows, columns], 1)[is_twin]
    left = [
        np.setdiff1d(np.flatnonzero(~_is_chosen_by_tie(own, other)), taken)
        for own, other, taken in ((got, want, twins[:, 0]), (want, got, twins[:, 1]))
    ]
    if _follow_from_ties(got.taken(left[0]), want.taken(left[1]), len(twins)):
        return twins
    rows, columns = _assignment(gaps[np.ix_(*left)])
    pairs = [*twins, *zip(left[0][rows], left[1][columns], strict=True)]
    pairs += [(row, -1) for row in np.delete(left[0], rows)]
    pairs += [(-1, row) for row in np.delete(left[1], columns)]
    return np.array(pairs, int)


def _is_chosen_by_tie(own: Detections, other: Detections) -> Array:
    """The doubtful boxes that share their score with another here, and with one on the other side.

    Blank regions give many such, and each runtime keeps its own choice of them.
    """
    here, there = (_ties(own.scores, side.scores).sum(1) for side in (own, other))
    return (own.scores <= own.threshold) & (here > 1) & (there > 0)


def _follow_from_ties(got: Detections, want: Detections, twins: int) -> bool:
    """Whether these boxes, which have no twins, are few and of the kinds that a tie leaves."""
    swapped = _ties(got.scores, want.scores) & (got.labels[:, None] == want.labels)
    swapped &= overlaps(got.boxes, want.boxes) > 0.5  # NMS kept the other of two equal rivals.

    def verdicts() -> Iterator[bool]:
        for side, is_swapped in ((got, swapped.any(1)), (want, swapped.any(0))):
            strays = side.taken(~is_swapped)
            yield is_swapped.sum() + TWINS_PER_STRAY * len(strays.scores) <= twins
            yield not len(strays.confident.scores)

    return all(verdicts())


def _ties(first: Array, second: Array) -> Array:
    return np.abs(first[:, None] - second) <= TIE * np.abs(second)


def _assignment(costs: Array) -> tuple[Array, Array]:
    from scipy.optimize import linear_sum_assignment  # `predict` need not wait for it.

    return linear_sum_assignment(np.nan_to_num(costs, nan=1e9, posinf=1e9))


def _size(array: Array) -> float:
    return float(np.abs(array[np.isfinite(array)]).max(initial=0)) or 1.0


def _norms(rows: Array) -> Array:
    return np.sqrt(np.square(rows, dtype=np.float64).sum(tuple(range(1, rows.ndim))))
