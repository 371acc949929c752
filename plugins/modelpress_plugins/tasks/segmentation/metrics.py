"""Intersection over union, from counts of pixels that are pooled over all samples.

A row is a sample, and holds its masks. A label below zero is left out.
"""

import numpy as np

from modelpress.api import Array, Rows

SPECK = 0.001
"""As a share of one average image. A class that covers less in all samples together is a speck."""

_PIXELS_AT_ONCE = 2**20


class MeanIoU:
    """The mean is over the classes that occur on either side, as in scikit-learn."""

    def __init__(self) -> None:
        self._both = self._either = np.zeros(0, np.int64)
        self._pixels = self._samples = 0

    def add(self, rows: Rows) -> None:
        for mask, truth in zip(rows.output, self._truth(rows), strict=True):
            self._samples += 1
            step = max(1, _PIXELS_AT_ONCE // max(1, mask.shape[1]))
            for top in range(0, len(mask), step):
                self._count(mask[top : top + step], truth[top : top + step])

    def by_class(self) -> dict[str | int, float]:
        counted = self._counted_classes()
        return {
            int(index): float(100 * self._both[index] / self._either[index]) for index in counted
        }

    def value(self) -> float | None:
        figures = list(self.by_class().values())
        return float(np.mean(figures)) if figures else None

    def _truth(self, rows: Rows) -> Array:
        assert rows.labels is not None
        return rows.labels

    def _counted_classes(self) -> Array:
        return np.flatnonzero(self._either)

    def _count(self, mask: Array, truth: Array) -> None:
        kept = truth >= 0
        mask, truth = mask[kept], truth[kept]
        size = max(len(self._both), int(mask.max(initial=0)) + 1, int(truth.max(initial=0)) + 1)
        both, found, wanted = (
            np.bincount(classes, minlength=size) for classes in (mask[mask == truth], mask, truth)
        )
        more = (0, size - len(self._both))
        self._both = np.pad(self._both, more) + both
        self._either = np.pad(self._either, more) + found + wanted - both
        self._pixels += mask.size


class MaskAgreement(MeanIoU):
    """Without specks, which come and go at any rounding and would each weigh as much as the sky.

    The bound does not grow with the samples, so a class of small objects counts as soon as they add
    up. One class is never judged alone, since it may be only the background.
    """

    def _truth(self, rows: Rows) -> Array:
        return rows.source

    def _counted_classes(self) -> Array:
        large = np.flatnonzero(self._either * self._samples > SPECK * self._pixels)
        return large if len(large) > 1 else super()._counted_classes()
