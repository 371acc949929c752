"""Reading an output as a map of classes, and bringing that to a photo's size."""

from collections.abc import Sequence

import numpy as np

from modelpress.api import Array, InputError
from modelpress_plugins.tasks.segmentation import SegmentationOptions
from modelpress_plugins.tasks.segmentation.framing import Frame, Size

MOST_CLASSES = 2**16
LOWEST_SCORE = -1e30
"""Stands in for a class that is masked with -inf, which a weight of zero would turn to NaN."""

_BAND_PIXELS = 2**15
"""So many are resized at once, which fits a core's cache."""
_ROUNDING = 0.01
"""How far outside 0..1 an int8 build's probabilities may lie."""


class MapOutput:
    """The layout of an output, found from one batch of it and the shape of that batch's input."""

    def __init__(self, output: Array, shape: Sequence[int], options: SegmentationOptions) -> None:
        layout, self._threshold = options.layout, options.threshold
        if output.ndim not in (3, 4) or not output.size:
            raise _refusal(output, "is not a map of classes for each image")
        self.axis = None if output.ndim == 3 else _class_axis(output.shape, shape, layout)
        """The axis of the channels, if there is one."""
        self.channels = 1 if self.axis is None else output.shape[self.axis]
        if layout == "indices" and self.channels > 1:
            raise _refusal(output, "has several channels, and so is not the layout `indices`")
        may_be = layout == "auto" and self.channels == 1 and self._threshold is None
        self.are_indices = layout == "indices" or (may_be and _are_indices(output))

    def class_count(self, names: Sequence[str] | None) -> int | None:
        """None for indices without names. One channel stands for two classes."""
        if self.are_indices:
            return len(names) if names else None
        count = max(self.channels, 2)
        if names and len(names) not in (count, self.channels):
            raise InputError(
                f"model.labels has {len(names)} names, but the model scores {count} classes. Give "
                "one name for each, in order, or correct the task's `layout`."
            )
        return count

    def threshold(self, scores: Array) -> float:
        """For one channel."""
        if self._threshold is not None:
            return self._threshold
        return 0.5 if are_between_0_and_1(scores) else 0.0

    def mask(self, sample: Array, frame: Frame, size: Size, dtype: type) -> Array:
        """The classes of the part that the model saw, of a photo of this size."""
        cells = sample[None] if self.axis is None else np.moveaxis(sample, self.axis - 1, 0)
        down = frame.down.positions(size[0], cells.shape[1])
        across = frame.across.positions(size[1], cells.shape[2])
        if self.are_indices:
            rows, columns = (np.floor(each + 0.5).astype(np.intp) for each in (down, across))
            return _indices(cells[0], dtype)[np.ix_(rows, columns)]
        if self.channels == 1:
            cells = np.concatenate([np.full(cells.shape, self.threshold(cells), np.float32), cells])
        return _best_classes(cells, down, across, dtype)


def input_sides(shape: Sequence[int]) -> Size:
    return (shape[1], shape[2]) if _is_channels_last(shape) else (shape[-2], shape[-1])


def are_between_0_and_1(scores: Array) -> bool:
    return bool(scores.min() >= -_ROUNDING and scores.max() <= 1 + _ROUNDING)


def _is_channels_last(shape: Sequence[int]) -> bool:
    return len(shape) == 4 and shape[1] not in (1, 3) and shape[3] < min(shape[1:3])


def _class_axis(shape: Sequence[int], of_input: Sequence[int], layout: str) -> int:
    """The input's own, unless the other leaves a map with the input's proportions."""
    if layout in ("channels_first", "channels_last"):
        return 1 if layout == "channels_first" else 3
    height, width = input_sides(of_input)
    usual, other = (3, 1) if _is_channels_last(of_input) else (1, 3)
    # In cells, since strides round a map's sides.
    misfit = {
        axis: abs(rows * width - columns * height) / max(height, width)
        for axis, (rows, columns) in ((1, shape[2:]), (3, shape[1:3]))
    }
    is_other = misfit[other] == 0 < misfit[usual] or misfit[other] <= 1 < misfit[usual]
    return other if is_other else usual


def _are_indices(output: Array) -> bool:
    if output.dtype.kind != "f":
        return True
    return bool(output.min() >= 0 and output.max() > 1 and (output == np.rint(output)).all())


def _indices(cells: Array, dtype: type) -> Array:
    cells = np.rint(cells) if cells.dtype.kind == "f" else cells
    end = 256 if dtype is np.uint8 else MOST_CLASSES
    if not (cells.min() >= 0 and int(cells.max()) < end):
        raise InputError(
            f"the model's output is read as class indices, and ranges from {cells.min()} to "
            f"{cells.max()}. Correct the task's `layout` or model.labels."
        )
    return cells.astype(dtype)


def _best_classes(scores: Array, down: Array, across: Array, dtype: type) -> Array:
    """The argmax of scores [class, row, column] after a bilinear resize to these positions.

    It goes a band of rows and a class at a time, so that resized scores are never held whole.
    """
    mask: Array = np.zeros((len(down), len(across)), dtype)
    left, right, rightward = _neighbours(across, scores.shape[2])
    step = max(1, _BAND_PIXELS // max(1, len(across)))
    for start in range(0, len(down), step):
        top, bottom, downward = _neighbours(down[start : start + step], scores.shape[1])
        used, (top, bottom) = _renumbered(top, bottom)
        cells = np.maximum(scores[:, used], np.float32(LOWEST_SCORE), dtype=np.float32)
        band, downward = mask[start : start + step], downward[:, None]
        best = np.full(band.shape, -np.inf, np.float32)
        for index in _contenders(cells):
            wide = (1 - rightward) * cells[index][:, left] + rightward * cells[index][:, right]
            resized = (1 - downward) * wide[top] + downward * wide[bottom]
            band[resized > best] = index
            np.maximum(best, resized, out=best)
    return mask


def _neighbours(positions: Array, cells: int) -> tuple[Array, Array, Array]:
    """The cells on either side of each position, and the weight of the second."""
    first = positions.astype(np.intp)
    return first, np.minimum(first + 1, cells - 1), (positions - first).astype(np.float32)


def _renumbered(top: Array, bottom: Array) -> tuple[Array, Array]:
    used, numbers = np.unique(np.concatenate([top, bottom]), return_inverse=True)
    return used, numbers.reshape(2, -1)


def _contenders(cells: Array) -> Array:
    """The classes that may be best somewhere, which are few of many.

    Between four cells a score stays within their lowest and highest. So a class loses there if its
    highest is below another's lowest.
    """
    lowest = highest = cells
    if cells.shape[1] > 1:
        lowest = np.minimum(cells[:, 1:], cells[:, :-1])
        highest = np.maximum(cells[:, 1:], cells[:, :-1])
    if cells.shape[2] > 1:
        lowest = np.minimum(lowest[..., 1:], lowest[..., :-1])
        highest = np.maximum(highest[..., 1:], highest[..., :-1])
    return np.flatnonzero((highest >= lowest.max(0)).any((1, 2)))


def _refusal(output: Array, fault: str) -> InputError:
    return InputError(
        f"the model's output has the shape {list(output.shape)}, which {fault}. The task "
        "image-segmentation reads scores [batch, classes, height, width] or indices [batch, "
        "height, width]. Choose such an output with model.outputs, or correct model.task."
    )
