"""The layers written so far: adding one, reshaping a blob, and formulas for dynamic sizes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from modelpress.api import Array, Node
from modelpress_plugins.targets.ncnn.layers import LARGEST_EXACT, LARGEST_RANK, Blob, Layer, Tagged
from modelpress_plugins.targets.ncnn.sizes import (
    DynamicSize,
    Inexpressible,
    NeedsFixedSize,
    Shape,
    Size,
    is_fixed,
)

_AXES = {1: "w", 2: "hw", 3: "chw", 4: "cdhw"}
_SIZE_IDS = {"w": 0, "h": 1, "d": 11, "c": 2}
_LONGEST_STRING = 250


class LayerBuilder:
    def __init__(self) -> None:
        self.layers: list[Layer] = []
        self.node: Node = Node("input", {})
        """The node that is being lowered."""
        self.operator = ""
        """The name of that node's pnnx operator."""
        self._blob_with_size: dict[DynamicSize, tuple[Blob, str]] = {}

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
        layer.name, layer.module, layer.node = self.operator, self.node.layer, self.node
        self.layers.append(layer)
        return layer

    def memory(self, data: Array, layout: Shape) -> Blob:
        """A blob that holds a constant."""
        if data.dtype.kind in "iu" and np.abs(data).max(initial=0) > LARGEST_EXACT:
            raise Inexpressible("its integers are too large for float32, which blobs hold")
        return self.add("MemoryData", [], [layout], size_params(layout), [data]).outputs[0]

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
        text = ",".join(self._formula(size, inputs) for size in sizes)
        if len(text) > _LONGEST_STRING or len(inputs) > 10:
            raise NeedsFixedSize("its dynamic sizes are too long a formula")
        return text

    def _formula(self, size: Size, inputs: list[Blob]) -> str:
        if not isinstance(size, DynamicSize):
            return str(size)
        at_hand = {key: place for blob in inputs for key, place in _dynamic_axes(blob).items()}
        if place := at_hand.get(size) or self._blob_with_size.get(size):
            inputs += [place[0]] * (place[0] not in inputs)
            return f"{inputs.index(place[0])}{place[1]}"
        first, *others = size.atoms
        if others or size.factor != 1:
            function, parts = "*", [DynamicSize((first,)), size // DynamicSize((first,))]
        elif isinstance(first, tuple):
            function, *parts = first
        else:
            raise NeedsFixedSize(f"no blob has '{first}' as an axis of its own")
        return f"{function}({','.join(self._formula(part, inputs) for part in parts)})"


def size_params(layout: Sequence[Size]) -> dict[int, int]:
    return {_SIZE_IDS[axis]: size for axis, size in zip(_AXES[len(layout)], layout, strict=True)}


def _dynamic_axes(blob: Blob) -> dict[DynamicSize, tuple[Blob, str]]:
    axes = zip(blob.layout, _AXES[len(blob.layout)], strict=True)
    return {size: (blob, axis) for size, axis in axes if isinstance(size, DynamicSize)}
