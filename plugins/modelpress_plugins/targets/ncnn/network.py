"""The layers written so far. A `Network` and its tensors are all that a rule needs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from modelpress.api import Array, Node, Value
from modelpress_plugins.targets.ncnn.layers import LARGEST_RANK, Blob, Layer, Tagged
from modelpress_plugins.targets.ncnn.sizes import (
    FIX_THE_SIZES,
    Inexpressible,
    Shape,
    Size,
    Unknown,
    is_fixed,
)
from modelpress_plugins.targets.ncnn.tensor import Tensor

LARGEST_EXACT = 2**24
"""Blobs hold float32, integers and booleans too. Beyond this, not every integer exists."""

_AXES = {1: "w", 2: "hw", 3: "chw", 4: "cdhw"}
_SIZE_IDS = {"w": 0, "h": 1, "d": 11, "c": 2}
_LONGEST_STRING = 250


class Network:
    tagged = Tagged

    def __init__(self) -> None:
        self.layers: list[Layer] = []
        self.tensors: dict[Value, Tensor] = {}
        self.outputs: list[Tensor] = []
        self.tokens: set[Value] = set()
        """The inputs that arrive as int32, for Embed. Every other blob holds float32."""
        self.operator = ""
        self.node: Node = Node("input", {})
        """The node that is being lowered, and above the name of its pnnx operator."""
        self._sized: dict[Unknown, tuple[Blob, str]] = {}

    def tensor(self, value: Value) -> Tensor:
        if value not in self.tensors:
            self.tensors[value] = self.constant(value.data)
        return self.tensors[value]

    def constant(self, data: Any) -> Tensor:
        array = np.asarray(data)
        return Tensor(self, array.shape, data=array)

    def layer(
        self,
        type: str,
        inputs: Sequence[Blob],
        layout: Shape,
        params: Mapping[int, Any] | None = None,
        weights: Sequence[Array | Tagged] = (),
        shape: Shape | None = None,
    ) -> Tensor:
        """Add a layer whose blob has `layout`, and read that as a tensor of `shape`."""
        (blob,) = self.add(type, inputs, [layout], params, weights).outputs
        return Tensor(self, tuple(layout if shape is None else shape), blob)

    def add(
        self,
        type: str,
        inputs: Sequence[Blob],
        layouts: Sequence[Shape],
        params: Mapping[int, Any] | None = None,
        weights: Sequence[Array | Tagged] = (),
    ) -> Layer:
        """Add a layer with any number of outputs."""
        outputs = [Blob(tuple(layout)) for layout in layouts]
        for blob in outputs:
            if 0 in blob.layout or len(blob.layout) > LARGEST_RANK:
                raise Inexpressible(f"a blob cannot be empty or have over {LARGEST_RANK} axes")
            self._sized.update(_dynamic_axes(blob))
        layer = Layer(type, list(inputs), outputs, dict(params or {}), list(weights))
        layer.name, layer.module = self.operator, self.node.layer
        self.layers.append(layer)
        return layer

    def memory(self, data: Array, layout: Shape) -> Blob:
        """A blob that holds a constant."""
        if data.dtype.kind in "iu" and np.abs(data).max(initial=0) > LARGEST_EXACT:
            raise Inexpressible("its integers are too large for float32, which blobs hold")
        params = {**size_params(layout), 21: 0}
        return self.add("MemoryData", [], [layout], params, [Tagged(data)]).outputs[0]

    def reshaped(self, blob: Blob, layout: Shape) -> Blob:
        origin = blob.origin or blob
        if layout == origin.layout:
            return origin
        if layout not in origin.views:
            inputs = [origin]
            if sum(not is_fixed(size) for size in layout) <= 1:
                params: Any = size_params([size if is_fixed(size) else -1 for size in layout])
            else:
                params = {6: self.expression(layout[::-1], inputs)}
            (origin.views[layout],) = self.add("Reshape", inputs, [layout], params).outputs
            origin.views[layout].origin = origin
        return origin.views[layout]

    def ones(self, length: Size) -> Tensor:
        """A vector whose length may be dynamic."""
        if is_fixed(length):
            return self.constant(np.ones(length, np.float32))
        inputs = [self.memory(np.ones(1), (1, 1, 1))]
        params = {0: 1, 9: self.expression([length, 1], inputs)}
        return self.layer("Interp", inputs, (1, 1, length), params, shape=(length,))

    def number(self, size: Size) -> Tensor:
        """A size as a tensor of rank 0. Its layers stay only if something computes with it."""
        if is_fixed(size):
            return self.constant(size)
        (total,) = self.add("Reduction", [self.ones(size).view()], [(1,)], {0: 0, 1: 1}).outputs
        return Tensor(self, (), total, size=size)

    def expression(self, sizes: Sequence[Size], inputs: list[Blob]) -> str:
        """Spell sizes in terms of those of a layer's inputs, adding to these what it lacks."""
        text = ",".join(self._spell(size, inputs) for size in sizes)
        if len(text) > _LONGEST_STRING or len(inputs) > 10:
            raise Inexpressible("its dynamic sizes are too long a formula", FIX_THE_SIZES)
        return text

    def _spell(self, size: Size, inputs: list[Blob]) -> str:
        if not isinstance(size, Unknown):
            return str(size)
        at_hand = {key: place for blob in inputs for key, place in _dynamic_axes(blob).items()}
        if place := at_hand.get(size) or self._sized.get(size):
            inputs += [place[0]] * (place[0] not in inputs)
            return f"{inputs.index(place[0])}{place[1]}"
        first, *others = size.atoms
        if others or size.factor != 1:
            function, parts = "*", [Unknown((first,)), size // Unknown((first,))]
        elif isinstance(first, tuple):
            function, *parts = first
        else:
            raise Inexpressible(f"no blob has '{first}' as an axis of its own", FIX_THE_SIZES)
        return f"{function}({','.join(self._spell(part, inputs) for part in parts)})"


def size_params(layout: Sequence[Size]) -> dict[int, int]:
    return {_SIZE_IDS[axis]: size for axis, size in zip(_AXES[len(layout)], layout, strict=True)}


def _dynamic_axes(blob: Blob) -> dict[Unknown, tuple[Blob, str]]:
    axes = zip(blob.layout, _AXES[len(blob.layout)], strict=True)
    return {size: (blob, axis) for size, axis in axes if isinstance(size, Unknown)}
