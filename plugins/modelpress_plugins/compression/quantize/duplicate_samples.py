"""Noticing calibration samples that are all but one sample."""

import numpy as np

from modelpress.api import Array, Split

ALIKE = 0.1
"""Samples are alike if they differ by at most this share of what their elements do."""


def all_alike(split: Split) -> bool:
    """Real samples differ at once, so that only the first two are usually read."""
    first = split.samples.batch(split.indices[:1]).inputs
    others = (split.samples.batch([index]).inputs for index in split.indices[1:])
    return all(all(map(_alike, first, other)) for other in others)


def _alike(one: Array, other: Array) -> bool:
    if one.shape != other.shape or one.dtype.kind != "f" or not one.size:
        return np.array_equal(one, other)
    with np.errstate(invalid="ignore"):
        change = np.abs(one - other)
        # The median keeps one large feature, such as a year, from hiding changes in the others.
        is_small = np.median(change) <= ALIKE * np.median(np.abs(one))
        return bool(is_small and change.max() <= ALIKE * (np.ptp(one) or np.abs(one).max()))
