"""Collecting operators, and the two that change only how a tensor lies in memory."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from modelpress.api import Array, Node
from modelpress_plugins.targets.litert.layouts import fixed_count, in_order, replaced, runs
from modelpress_plugins.targets.litert.operators import Operand, Operator, Shape

MOST_AXES = 5
"""That LiteRT's own kernels move or slice, in every release."""

_LARGEST_SHARED = 64
"""Equal constants up to this size are one tensor, so that equal operators can be told."""


class Refusal(Exception):
    """A rule cannot write its node. The lowering adds the op and the layer."""

    def __init__(self, reason: str, way_out: str | None = None) -> None:
        super().__init__(reason)
        self.way_out = way_out


def fixed(shape: Shape, what: str) -> tuple[int, ...]:
    """The sizes, or a refusal that says `what` needs them."""
    sizes = tuple(size for size in shape if size is not None)
    if len(sizes) < len(shape):
        way_out = "Give the dynamic dimensions in model.inputs fixed sizes, or use the onnx target."
        raise Refusal(f"{what} needs fixed sizes", way_out)
    return sizes


class Network:
    def __init__(self) -> None:
        self.operators: list[Operator] = []
        self.node = Node("input", {})
        """The node that is being written."""
        self._known: dict[Any, Any] = {}
        self._numbers = itertools.count()

    def constant(self, data: Any, dtype: str | None = None, name: str | None = None) -> Operand:
        array = np.asarray(data, dtype)
        operand = Operand(name or self.name("constant"), array.dtype.name, array.shape, array)
        if array.size > _LARGEST_SHARED or name:
            return operand
        return self._known.setdefault((operand.dtype, array.shape, array.tobytes()), operand)

    def name(self, code: str) -> str:
        return f"{self.node.layer}/{code}#{next(self._numbers)}"

    def op(
        self,
        code: str,
        inputs: Sequence[Any],
        shape: Sequence[int | None],
        dtype: str | None = None,
        **options: Any,
    ) -> Operand:
        """Add a builtin operator. An input is a tensor of the file, or integers for an int32 one.

        The result has the first input's dtype, unless `dtype` is given.
        """
        return self.ops(code, inputs, [(shape, dtype or inputs[0].dtype)], **options)[0]

    def ops(
        self,
        code: str,
        inputs: Sequence[Any],
        types: Sequence[tuple[Sequence[int | None], str]],
        **options: Any,
    ) -> list[Operand]:
        """The same for a shape and dtype per output. An operator that exists is not repeated."""
        operands = [self.integers(item) for item in inputs]
        key = (code, *operands, *options.items(), *(dtype for _, dtype in types))
        if key not in self._known:
            outputs = [Operand(self.name(code), dtype, tuple(shape)) for shape, dtype in types]
            self.operators.append(Operator(code, operands, outputs, self.node, options))
            for output in outputs:
                output.producer = self.operators[-1]
            self._known[key] = outputs
        return self._known[key]

    def integers(self, item: Any) -> Operand:
        """A number, or nested lists of numbers and of int32 tensors of rank 0, as one tensor."""
        item = getattr(item, "operand", item)
        if isinstance(item, Operand):
            return item
        if not isinstance(item, list | tuple):
            return self.constant(item, "int32")
        parts = [self.integers(part) for part in item]
        if all(part.data is not None for part in parts):
            return self.constant([part.data for part in parts], "int32")
        return self.op("PACK", parts, (len(parts), *parts[0].shape), valuesCount=len(parts))

    def size(self, x: Operand, axis: int) -> int | Operand:
        if (size := x.shape[axis]) is not None:
            return size
        shape = self.op("SHAPE", [x], [len(x.shape)], "int32", outType="int32")
        return self.op("STRIDED_SLICE", [shape, [axis], [axis + 1], [1]], (), shrinkAxisMask=1)

    def reshaped(self, x: Operand, sizes: Sequence[Any]) -> Operand:
        """A size is a number, -1, or an int32 tensor of rank 0."""
        shape = resolved(x.shape, sizes)
        if x.data is not None and None not in shape:
            return x.rearranged(lambda array: array.reshape([size or 0 for size in shape]))
        if earlier := x.made_by("RESHAPE"):
            x = earlier.inputs[0]
        if shape.count(None) > 1 or (None in shape and 0 in shape):
            return self.op("RESHAPE", [x, sizes], shape)
        if shape == x.shape:
            return x
        return self.op("RESHAPE", [x, [-1 if size is None else size for size in shape]], shape)

    def transposed(self, x: Operand, axes: Sequence[int]) -> Operand:
        if list(axes) == sorted(axes):
            return x
        if x.data is not None:
            return x.rearranged(lambda array: array.transpose(axes))
        if earlier := x.made_by("TRANSPOSE"):
            return self.transposed(earlier.inputs[0], in_order(_listed(earlier.inputs[1]), axes))
        shape, long = in_order(x.shape, axes), [axis for axis in axes if x.shape[axis] != 1]
        if long == sorted(long) and shape.count(None) <= 1:
            return self.reshaped(x, [-1 if size is None else size for size in shape])
        if len(axes) > MOST_AXES + (None in shape):  # TRANSPOSE itself takes one more.
            return self.reshaped(self._transposed_in_few_axes(x, long), shape)
        return self.op("TRANSPOSE", [x, list(axes)], shape)

    def _transposed_in_few_axes(self, x: Operand, long: Sequence[int]) -> Operand:
        """Merge the axes that stay together. If many remain, move each to the end in its turn."""
        sizes = [size for size in fixed(x.shape, "transposing so many axes") if size != 1]
        moved = runs([sorted(long).index(axis) for axis in long])
        merged = [math.prod(in_order(sizes, run)) for run in sorted(moved)]
        axes = [sorted(moved).index(run) for run in moved]
        if len(axes) <= MOST_AXES:
            return self.transposed(self.reshaped(x, merged), axes)
        present = tuple(range(len(axes)))
        for axis in axes:
            at = present.index(axis)
            before = math.prod(in_order(merged, present[:at]))
            x = self.transposed(self.reshaped(x, [before, merged[axis], -1]), [0, 2, 1])
            present = (*replaced(present, at), axis)
        return x


def resolved(old: Shape, sizes: Sequence[Any]) -> Shape:
    """What is known of the shape that a tensor is reshaped to."""
    shape = tuple(size if isinstance(size, int) and size >= 0 else None for size in sizes)
    if None in old or shape.count(None) != 1 or 0 in shape:
        return shape
    return replaced(shape, shape.index(None), fixed_count(old) // fixed_count(shape))


def _listed(constant: Operand) -> list[int]:
    data: Array = np.asarray(constant.data)
    return data.tolist()
