"""Small files for the weights that are quantized only to be stored.

ncnn's float layers cannot load integers with a scale for each channel. They can load a table of
256 floats and one byte for each weight, which costs nothing once the net is loaded.
"""

import heapq

import numpy as np

from modelpress.api import Array, Graph, QuantizedWeight, is_quantized
from modelpress_plugins.targets.ncnn import fp16
from modelpress_plugins.targets.ncnn.files import TABLE_SIZE

SMALLEST_FOR_A_TABLE = 4096
"""With fewer weights, the table's own kilobyte takes much of what it saves over fp16."""

LARGEST_ERROR_RATIO = 1.25
"""A table's RMS error may be this many times that of rounding to each channel's int8 grid."""

_ROUNDING_ERROR = 12**-0.5
"""In steps."""
_IGNORED_BITS = 15
"""Floats that differ only in these last bits share a bin of the histogram."""
_REFINEMENTS = 30


def round_stored_weights(graph: Graph) -> bool:
    """Give each such weight the values that the file will hold, in place of its integers."""
    changed = False
    for weight in graph.constants():
        readers = [
            n for n in weight.users if n.args.get("weight") is weight and not is_quantized(n)
        ]
        if (integers := weight.quantized) is None or not readers:
            continue
        assert weight.data is not None
        data, changed = _rounded(weight.data, integers), True
        if any(map(is_quantized, weight.users)):  # A table that is tied to an int8 output layer.
            weight.replace_uses(graph.constant(data, weight.name, weight.parameter), readers)
        else:
            weight.data, weight.quantized = data, None
    return changed


def _rounded(data: Array, integers: QuantizedWeight) -> Array:
    if data.dtype != np.float32:
        return data
    if data.size >= SMALLEST_FOR_A_TABLE:
        steps = np.broadcast_to(integers.steps(), data.shape)
        rounded = _to_table(data, (steps.max() / steps) ** 2)
        error = np.sqrt(np.mean(np.square((rounded - data) / steps)))
        if error <= LARGEST_ERROR_RATIO * _ROUNDING_ERROR:
            return rounded
    return fp16.rounded(data)


def _to_table(data: Array, importance: Array) -> Array:
    """Round to the 256 values with a small weighted squared error: k-means on a histogram."""
    bins = (np.ascontiguousarray(data).view(np.uint32) >> _IGNORED_BITS).ravel()
    masses = np.bincount(bins, importance.ravel())
    moments = np.bincount(bins, (importance * data.astype(np.float64)).ravel())
    used = np.flatnonzero(masses)
    used = used[np.argsort(moments[used] / masses[used])]
    masses, moments = masses[used], moments[used]
    means, starts = moments / masses, _first_clusters(masses, moments)
    for _ in range(_REFINEMENTS):
        table = np.add.reduceat(moments, starts) / np.add.reduceat(masses, starts)
        nearest = np.searchsorted((table[1:] + table[:-1]) / 2, means)
        starts = np.flatnonzero(np.diff(nearest, prepend=-1))
    by_bin = np.zeros(used.max() + 1, np.float32)
    by_bin[used] = table[nearest]
    return by_bin[bins].reshape(data.shape)


def _first_clusters(masses: Array, moments: Array) -> Array:
    """Where each starts among the sorted bins. The cut that lowers the error most is made next."""
    starts = [0]
    cuts: list[tuple[float, int, int, int]] = []

    def offer(start: int, end: int) -> None:
        if end - start > 1:
            mass, moment = masses[start:end], moments[start:end]
            below, above = mass.cumsum()[:-1], mass[::-1].cumsum()[-2::-1]
            gap = moment.cumsum()[:-1] / below - moment[::-1].cumsum()[-2::-1] / above
            gains = gap**2 * below * above / (below + above)
            heapq.heappush(cuts, (-gains.max(), start, start + 1 + int(gains.argmax()), end))

    offer(0, len(masses))
    while cuts and len(starts) < TABLE_SIZE:
        _, start, middle, end = heapq.heappop(cuts)
        starts.append(middle)
        offer(start, middle)
        offer(middle, end)
    return np.sort(starts)
