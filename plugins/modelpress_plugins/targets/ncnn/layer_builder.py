"""The layers written so far: adding one, reshaping a blob, and formulas for dynamic sizes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from modelpress.api import Array, Node
from modelpress_plugins.targets.ncnn.layers import LARGEST_EXACT, LARGEST_RANK, Blob, Layer, Tagged
from modelpress_plugins.targets.ncnn.sizes import (
    TOO_LONG,
    DynamicSize,
    Inexpressible,
    NeedsFixedSize,
    Shape,
    Size,
    is_fixed,
    is_nonnegative,
)

_AXES = {1: "w", 2: "hw", 3: "chw", 4: "cdhw"}
_SIZE_IDS = {"w": 0, "h": 1, "d": 11, "c": 2}
_LONGEST_STRING, _MOST_BLOBS = 250, 10
_LONGEST_PART = 6


class LayerBuilder:
    def __init__(self) -> None:
        self.layers: list[Layer] = []
        self.node: Node = Node("input", {})
        """The node that is being lowered."""
        self.operator = ""
        """The name of that node's pnnx operator."""
        self._blob_with_size: dict[DynamicSize, tuple[Blob, str]] = {}
        self._rulers: dict[DynamicSize, Blob] = {}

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
            self._blob_with_size.update(_dynamic_axes(blob))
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

    def expression(self, sizes: Sequence[Size], inputs: list[Blob]) -> str:
        """An ncnn expression for the sizes. Other blobs that it reads are appended to `inputs`."""
        for in_parts in (False, True):
            read = list(inputs)
            text = ",".join(self._formula(size, read, in_parts) for size in sizes)
            if _fits(text, read):
                inputs[:] = read
                return text
        raise NeedsFixedSize(TOO_LONG)

    def _formula(self, size: Size, inputs: list[Blob], in_parts: bool) -> str:
        if not isinstance(size, DynamicSize):
            return str(size)
        at_hand = {key: place for blob in inputs for key, place in _dynamic_axes(blob).items()}
        if place := at_hand.get(size) or self._blob_with_size.get(size):
            return _reference(*place, inputs)
        if in_parts and size.length > _LONGEST_PART and is_nonnegative(size):
            return f"+({_reference(self._ruler(size), 'w', inputs)},-1)"
        return self._call(size, inputs, in_parts)

    def _call(self, size: DynamicSize, inputs: list[Blob], in_parts: bool) -> str:
        first, *others = size.atoms
        if others or size.factor != 1:
            function, parts = "*", [DynamicSize((first,)), size // DynamicSize((first,))]
        elif isinstance(first, tuple):
            function, *parts = first
        else:
            raise NeedsFixedSize(f"no blob has '{first}' as an axis of its own")
        return f"{function}({','.join(self._formula(part, inputs, in_parts) for part in parts)})"

    def _ruler(self, size: DynamicSize) -> Blob:
        """A blob that carries a part of a long formula as its width, plus 1, as it may be 0."""
        if size not in self._rulers:
            inputs = [self.memory(np.ones(1), (1, 1, 1))]
            text = f"+({self._call(size, inputs, in_parts=True)},1),1"
            if not _fits(text, inputs):
                raise NeedsFixedSize(TOO_LONG)
            layer = self.add("Interp", inputs, [(1, 1, size + 1)], {0: 1, 9: text})
            (self._rulers[size],) = layer.outputs
        return self._rulers[size]


def _fits(expression: str, inputs: Sequence[Blob]) -> bool:
    return len(expression) <= _LONGEST_STRING and len(inputs) <= _MOST_BLOBS


def _reference(blob: Blob, axis: str, inputs: list[Blob]) -> str:
    inputs += [blob] * (blob not in inputs)
    return f"{inputs.index(blob)}{axis}"


def size_params(layout: Sequence[Size]) -> dict[int, int]:
    return {_SIZE_IDS[axis]: size for axis, size in zip(_AXES[len(layout)], layout, strict=True)}


def _dynamic_axes(blob: Blob) -> dict[DynamicSize, tuple[Blob, str]]:
    axes = zip(blob.layout, _AXES[len(blob.layout)], strict=True)
    return {size: (blob, axis) for size, axis in axes if isinstance(size, DynamicSize)}
