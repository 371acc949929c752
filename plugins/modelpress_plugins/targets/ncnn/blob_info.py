"""What `build.json` tells the runtime about the blobs."""

from typing import Literal

import numpy as np
from pydantic import BaseModel

from modelpress.api import Array


class Feed(BaseModel):
    """How an input becomes the blob `in0`, `in1`, ..."""

    rank: int
    """The blob has the input's last `rank - 1` axes, after one axis for all the others."""
    vocabulary: int | None = None
    """If set, the blob holds int32 indices below this number, and not float32."""
    batch_axis: int | None = None


class Reading(BaseModel):
    """How a blob becomes a value."""

    blob: str
    shape: list[int | None]
    """Where several sizes are dynamic, they are the blob's, counted from the last axis."""
    dtype: str = "float32"
    step: float | None = None
    """If set, the blob holds int8 multiples of it."""
    offset: float = 0.0
    """How much lower the blob is than the value."""
    batch_axis: int | None = None

    def restore(self, array: Array) -> Array:
        dynamic = [axis - len(self.shape) for axis, size in enumerate(self.shape) if size is None]
        shape = [-1 if size is None else size for size in self.shape]
        for axis in dynamic[1:]:
            shape[axis] = array.shape[axis]
        array = array.reshape(shape)
        array = array if self.step is None else array * np.float32(self.step)
        return array + np.float32(self.offset) if self.offset else array


class Details(BaseModel):
    format: Literal[1] = 1
    bin_bytes: int
    inputs: list[Feed]
    outputs: list[Reading]
    smallest: dict[str, int] = {}
    """By dynamic dimension, the size below which a blob would be empty. ncnn does not check."""
    values: dict[str, Reading] = {}
    """Intermediate values, by their names in the graph."""
    layers: dict[str, str] = {}
    """The module that a layer belongs to, where the layer has another name."""
