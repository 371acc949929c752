"""Activations' ranges, from running statistics that do not grow with the number of samples."""

import itertools
import math

import numpy as np

from modelpress.api import Array, Graph, InputError, Value

BINS = 2048
"""On each side of zero."""

ELEMENTS = 1 << 20
"""A histogram is fed an even selection of about this many, from all batches together."""


def is_calibrated(value: Value) -> bool:
    in_graph = value.producer is None or isinstance(value.producer.block, Graph)
    return in_graph and value.dtype.startswith("float")


def widen_range(value: Value, array: Array, extremes: Array | None = None) -> None:
    """Make the value's range hold this array, whose least and greatest are among `extremes`."""
    some = array if extremes is None else extremes
    low, high = (float(some.min()), float(some.max())) if some.size else (0.0, 0.0)
    if not np.isfinite([low, high]).all():
        for node in value.users:
            if node.op in ("convolution", "linear") and node["input"] is value:
                raise InputError(
                    f"a calibration sample gives the layer '{node.layer}' NaN or infinity. "
                    "Check the samples and their preprocessing."
                )
        finite = array[np.isfinite(array)]  # An attention mask holds -inf on purpose.
        low, high = float(finite.min(initial=0)), float(finite.max(initial=0))
    known = value.range or (low, high)
    value.range = (min(low, known[0]), max(high, known[1]))


class Histogram:
    """Of a value whose min-max range is known. Zeros are left out: every grid holds them."""

    def __init__(self, low: float, high: float, batches: int = 16) -> None:
        self._per_batch = max(1 << 12, ELEMENTS // batches)
        self.low, self.high, self.reach = low, high, max(-low, high)
        self.counts = np.zeros(2 * BINS)

    def add(self, array: Array) -> None:
        steps = itertools.count(array.size // self._per_batch | 1)
        step = next(n for n in steps if math.gcd(n, array.size or 1) == 1)  # It meets all channels.
        some = array.ravel("K")[::step].astype(np.float32)
        magnitudes = np.abs(some)
        places = (some / self.reach + 1) * BINS
        counted = (magnitudes > 0) & (magnitudes <= self.reach)
        bins = np.where(counted, np.minimum(places, 2 * BINS - 1), 2 * BINS).astype(np.intp)
        self.counts += np.bincount(bins, minlength=2 * BINS + 1)[:-1]

    def percentile(self, percent: float) -> tuple[float, float]:
        """The range that leaves out 100 - `percent` of the elements at each end."""
        spare, below = self.counts.sum() * (1 - percent / 100), np.cumsum(self.counts)
        if spare < 1:  # Too few elements to tell an outlier from the rest.
            return self.low, self.high
        first = np.searchsorted(below, spare, side="right")
        last = np.searchsorted(below, below[-1] - spare)
        return self._within(float(first) - BINS, float(last) + 1 - BINS)

    def entropy(self, levels: int) -> tuple[float, float]:
        """The bound on magnitudes at which `levels` steps lose the least information.

        For each bound, the histogram with its tail piled on the last bin is compared, by KL
        divergence, with the histogram cut there and averaged within each step.
        """
        magnitudes = self.counts[BINS:] + self.counts[:BINS][::-1]
        divergences = {}
        for end in range(BINS, 2 * levels, -32):
            cut = magnitudes[:end]
            clipped = np.append(cut[:-1], magnitudes[end - 1 :].sum())
            step, filled = np.arange(end) * levels // end, clipped > 0
            if not cut.any():
                break
            means = np.bincount(step, cut) / np.maximum(np.bincount(step, filled), 1)
            p, q = clipped[filled], np.maximum(means[step][filled], 0.01)
            divergences[end] = float((p / p.sum() * np.log(p / p.sum() / (q / q.sum()))).sum())
        end = min(divergences, key=divergences.__getitem__, default=BINS)
        return self._within(-end, end)

    def _within(self, first: float, last: float) -> tuple[float, float]:
        width = self.reach / BINS
        return max(self.low, min(first, 0) * width), min(self.high, max(last, 0) * width)
