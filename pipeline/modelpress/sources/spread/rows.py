"""An output as rows: each sample is one, or each position where samples differ in size."""

import math
from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np

from modelpress.ir.graph import Value
from modelpress.ir.types import Array
from modelpress.serving.specs import TensorSpec
from modelpress.sources.padding import real_positions


class SourceRun(Protocol):
    """One batch, and the source's outputs for it."""

    @property
    def inputs(self) -> Sequence[Array]: ...

    @property
    def source(self) -> Sequence[Array]: ...

    @property
    def filler(self) -> int: ...


class RowLayout:
    def __init__(
        self, value: Value, index: int, specs: Sequence[TensorSpec], trials: Sequence[SourceRun]
    ) -> None:
        source = [trial.source[index] for trial in trials]
        self._masks = [
            _without_filler(real_positions(specs, trial.inputs, value.shape, array), trial, array)
            for trial, array in zip(trials, source, strict=True)
        ]
        by_axis = zip(*(array.shape for array in source), strict=True)
        axes = {axis for axis, sizes in enumerate(by_axis) if len(set(sizes)) > 1}
        batch = next(iter(specs[0].shape), None)
        if isinstance(batch, str) and batch in value.shape:
            axes.add(value.shape.index(batch))
        elif value.rank and all(t.inputs[0].shape[:1] == t.source[index].shape[:1] for t in trials):
            axes.add(0)
        for mask in (mask for mask in self._masks if mask is not None):
            axes.update(axis for axis, size in enumerate(mask.shape) if size > 1)
        self._across = sorted(axes)
        self.axes = [axis for axis in range(value.rank) if axis not in axes]
        """The output's own numbers for the axes of one row."""

    def rows(self, arrays: Mapping[int, Array]) -> Array:
        """From the output for some of the trials, by their positions. Padding is left out."""
        rows, front = [], range(len(self._across))
        for number, array in arrays.items():
            moved, mask = np.moveaxis(array, self._across, front), self._masks[number]
            sizes = moved.shape[: len(front)]
            flat = moved.reshape(math.prod(sizes), *moved.shape[len(front) :])
            if mask is not None:
                real = np.moveaxis(mask, self._across, front)
                flat = flat[np.broadcast_to(real.reshape(real.shape[: len(front)]), sizes).ravel()]
            rows.append(flat)
        return np.concatenate(rows)


def _without_filler(mask: Array | None, trial: SourceRun, output: Array) -> Array | None:
    if not trial.filler or output.shape[:1] != trial.inputs[0].shape[:1]:
        return mask
    real = np.arange(len(output)) < len(output) - trial.filler
    return real.reshape(-1, *[1] * (output.ndim - 1)) & (True if mask is None else mask)
