"""ncnn's layers and blobs."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from modelpress.api import Array, Node, Value
from modelpress_plugins.targets.ncnn.sizes import Shape

LARGEST_RANK = 4
LARGEST_FLOAT = float(np.finfo(np.float32).max)
LARGEST_EXACT = 2**24
"""Blobs hold float32, integers and booleans too. Beyond this, not every integer exists."""

INT8_TERM = 8
"""The parameter by which convolutions and InnerProduct run in int8."""
REQUANTIZED = 100
"""What is added to it if the layer's result is int8 too."""

FEATURE_MASK = 31
"""Any layer's parameter, whose bits turn off some of the net's options for that layer."""
NO_FP16 = 0b11
"""The bits for fp16 arithmetic and storage."""
NO_WINOGRAD = 1 << 6

SOURCES = ("Input", "MemoryData")
"""The layers that read no blob. Theirs is never fp16."""


class Tagged(NamedTuple):
    """An array that the file stores after a flag for its dtype. Bare arrays are raw float32."""

    array: Array
    is_int8: bool = False


@dataclass(eq=False)
class Blob:
    layout: Shape
    """Its sizes, outermost first: (w), (h, w), (c, h, w) or (c, d, h, w)."""
    name: str = ""
    origin: Blob | None = None
    """The blob that this one is a Reshape of."""
    views: dict[Shape, Blob] = field(default_factory=dict)
    rounded_as: Value | None = None
    """For a blob of int8, the `fake_quantize` result that it holds."""


@dataclass(eq=False)
class Layer:
    type: str
    inputs: list[Blob]
    outputs: list[Blob]
    params: dict[int, Any] = field(default_factory=dict)
    weights: list[Array | Tagged] = field(default_factory=list)
    name: str = ""
    """At first that of the pnnx operator that it is part of."""
    module: str = ""
    """The path of the PyTorch module that it comes from."""
    node: Node | None = None
    """The node whose rule added it."""
    rounds: Value | None = None
    """For an int8 layer, the `fake_quantize` result that stands for its rounded input."""
