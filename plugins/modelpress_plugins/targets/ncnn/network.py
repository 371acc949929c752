"""What a rule works with: the network, and its tensors, whose arithmetic adds layers to it."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from modelpress.api import Array, Value
from modelpress_plugins.targets.ncnn import layouts
from modelpress_plugins.targets.ncnn.layer_builder import LayerBuilder
from modelpress_plugins.targets.ncnn.layers import LARGEST_RANK, Blob, Tagged
from modelpress_plugins.targets.ncnn.layouts import replaced
from modelpress_plugins.targets.ncnn.sizes import NeedsFixedSize, Shape, Size, is_fixed


class Network(LayerBuilder):
    tagged = Tagged

    def __init__(self) -> None:
        super().__init__()
        self.tensors: dict[Value, Tensor] = {}
        self.outputs: list[Tensor] = []
        self.tokens: set[Value] = set()
        """The inputs that arrive as int32, for Embed. Every other blob holds float32."""

    def tensor(self, value: Value) -> Tensor:
        if value not in self.tensors:
            self.tensors[value] = self.constant(value.data)
        return self.tensors[value]

    def constant(self, data: Any) -> Tensor:
        array = np.asarray(data)
        array = array.astype(np.float32) if array.dtype == np.float16 else array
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


# BinaryOp's code, its code for swapped operands, and the function in NumPy.
BINARY_OPS: dict[str, tuple[int, int, Any]] = {
    "add": (0, 0, np.add),
    "sub": (1, 7, np.subtract),
    "mul": (2, 2, np.multiply),
    "div": (3, 8, np.divide),
    "maximum": (4, 4, np.maximum),
    "minimum": (5, 5, np.minimum),
    "pow": (6, 9, np.power),
    "atan2": (10, 11, np.arctan2),
}


def _operator(op: str, swapped: bool = False) -> Any:
    return lambda self, other: binary(op, *((other, self) if swapped else (self, other)))


@dataclasses.dataclass(frozen=True, eq=False)
class Tensor:
    """A constant, or a blob read as `shape`. Changing the shape alone adds no layer."""

    net: Network
    shape: Shape
    blob: Blob | None = None
    data: Array | None = None
    size: Size | None = None
    """For a number that follows from the sizes of the inputs, its formula."""

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def layout(self) -> Shape:
        return self.blob.layout if self.blob else layouts.natural(self.shape)

    @property
    def array(self) -> Array:
        """The data of a tensor that is known to be constant."""
        assert self.data is not None
        return self.data

    @property
    def number(self) -> float | None:
        """The one element of a constant."""
        return None if self.data is None or self.data.size != 1 else float(self.data.item())

    @property
    def as_size(self) -> Size | None:
        """The integer that a tensor of rank 0 is, as far as sizes decide it."""
        if self.data is None or self.rank or self.data.dtype.kind not in "if":
            return self.size
        return int(self.data) if float(self.data).is_integer() else None

    def view(self, layout: Sequence[Size] | None = None) -> Blob:
        """Its elements as a blob of this layout, by default the one they are in."""
        layout = self.layout if layout is None else tuple(layout)
        if self.blob is None:
            return self.net.memory(self.array, layout)
        return self.blob if layout == self.blob.layout else self.net.reshaped(self.blob, layout)

    def reshape(self, *shape: Size) -> Tensor:
        if -1 in shape:
            rest = math.prod(size for size in shape if size != -1)
            shape = replaced(shape, shape.index(-1), math.prod(self.shape) // rest)
        if self.data is None:
            return dataclasses.replace(self, shape=shape)
        return Tensor(self.net, shape, data=self.data.reshape(shape))

    def through(
        self,
        type: str,
        params: Mapping[int, Any] | None = None,
        weights: Sequence[Array | Tagged] = (),
        layout: Shape | None = None,
    ) -> Tensor:
        """Pass it through a layer that keeps the layout."""
        blob = self.view(layout)
        return self.net.layer(type, [blob], blob.layout, params, weights, self.shape)

    def through_axis(self, type: str, dim: int, params: Mapping[int, Any], size: Size) -> Tensor:
        """Pass it through a layer whose parameter 0 is an axis, and which gives that this size."""
        layout, axis = layouts.isolate_axis(self.shape, self.layout, dim)
        resized, shape = replaced(layout, axis, size), replaced(self.shape, dim, size)
        return self.net.layer(type, [self.view(layout)], resized, {0: axis, **params}, shape=shape)

    def through_planes(self, type: str, params: Mapping[int, Any], sizes: Shape) -> Tensor:
        """Pass it through a layer that gives its last two axes these sizes."""
        shape, blob = (*self.shape[:-2], *sizes), self.view(layouts.planes(self.shape, 2))
        return self.net.layer(type, [blob], layouts.planes(shape, 2), params, shape=shape)

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swapped=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swapped=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swapped=True)


def binary(op: str, left: Any, right: Any) -> Tensor:
    """BinaryOp lines up outer axes where NumPy does inner ones, so operands get equal ranks."""
    net = (left if isinstance(left, Tensor) else right).net
    a, b = (item if isinstance(item, Tensor) else net.constant(item) for item in (left, right))
    code, swapped_code, reference = BINARY_OPS[op]
    if a.data is not None and b.data is not None:
        with np.errstate(all="ignore"):
            return net.constant(reference(a.data, b.data, dtype=np.float32))
    shape = layouts.broadcast(a.shape, b.shape)
    for tensor, number, scalar_code in ((a, b.number, code), (b, a.number, swapped_code)):
        if number is not None and math.isfinite(number):
            return tensor.through("BinaryOp", {0: scalar_code, 1: 1, 2: number}).reshape(*shape)
    a, b = (tensor.reshape(*layouts.aligned(tensor.shape, len(shape))) for tensor in (a, b))
    # Two dynamic sizes that differ in name may broadcast or not: such an axis stays alone.
    kinds = [
        (x == 1, y == 1) if x == y or 1 in (x, y) else axis
        for axis, (x, y) in enumerate(zip(a.shape, b.shape, strict=True))
    ]
    leader = a if a.shape == shape and a.blob else b
    if a.shape == b.shape:
        blobs, layout = [a.view(leader.layout), b.view(leader.layout)], leader.layout
        if op == "add":  # Eltwise sums a little faster.
            return net.layer("Eltwise", blobs, layout, {0: 1}, shape=shape)
    else:
        groups = layouts.grouping(shape, leader.layout, kinds)
        if len(groups) > LARGEST_RANK:
            if not is_fixed(*shape):
                raise NeedsFixedSize("it broadcasts along too many dynamic axes")
            return binary(op, expand(a, shape), expand(b, shape))
        blobs = [tensor.view(layouts.layout_of(tensor.shape, groups)) for tensor in (a, b)]
        layout = layouts.layout_of(shape, groups)
    return net.layer("BinaryOp", blobs, layout, {0: code}, shape=shape)


def expand(x: Tensor, shape: Shape) -> Tensor:
    x = x.reshape(*layouts.aligned(x.shape, len(shape)))
    for dim, (old, new) in enumerate(zip(x.shape, shape, strict=True)):
        if old == 1 and is_fixed(new):
            x = tile(x, dim, new)
        elif old != new and not (is_fixed(old) and old != 1):
            x = x * x.net.ones(new).reshape(*replaced((1,) * len(shape), dim, new))
    return x.reshape(*shape)


def tile(x: Tensor, dim: int, times: int) -> Tensor:
    if times == 1:
        return x
    if x.data is not None:
        return x.net.constant(np.tile(x.data, replaced((1,) * x.rank, dim, times)))
    return x.through_axis("Tile", dim, {1: times}, x.shape[dim] * times)
