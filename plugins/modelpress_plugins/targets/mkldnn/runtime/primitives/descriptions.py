"""What a primitive computes, and the memory layouts of its tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from modelpress_plugins.targets.mkldnn import rules
from modelpress_plugins.targets.mkldnn.runtime.primitives.library import (
    Dnnl,
    Handle,
    Refused,
    dims,
    library,
)

_CPU = torch.device("cpu")


def layout(shape: Sequence[int], dtype: torch.dtype, strides: Sequence[int] | None) -> Handle:
    """A memory descriptor. Without strides, the primitive chooses."""
    data_type = Dnnl.__members__.get(rules.data_type(dtype) or "")
    if data_type is None or min(shape, default=0) < 1:
        raise Refused(f"oneDNN takes no {dtype} tensor of size {list(shape)}")
    form, order = ("tag", Dnnl.format_tag_any) if strides is None else ("strides", dims(strides))
    args = len(shape), dims(shape), data_type, order
    return library().make(f"memory_desc_create_with_{form}", "memory_desc", *args)


def size_of(layout: Handle) -> int:
    return int(library().functions["memory_desc_get_size"](layout))


class Spec(NamedTuple):
    """A tensor without its data."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype

    @classmethod
    def dense(cls, shape: Sequence[int], dtype: torch.dtype, order: Sequence[int]) -> Spec:
        """`order` has the axes from the outermost to the innermost."""
        strides, step = [0] * len(shape), 1
        for axis in reversed(order):
            strides[axis], step = step, step * shape[axis]
        return cls(tuple(shape), tuple(strides), dtype)

    @classmethod
    def plain(cls, shape: Sequence[int], dtype: torch.dtype) -> Spec:
        return cls.dense(shape, dtype, range(len(shape)))

    @classmethod
    def channels_last(cls, shape: Sequence[int], dtype: torch.dtype) -> Spec:
        return cls.dense(shape, dtype, [0, *range(2, len(shape)), 1])

    @property
    def order(self) -> list[int]:
        return sorted(range(len(self.shape)), key=lambda axis: -self.strides[axis])

    @property
    def is_dense(self) -> bool:
        return self.same_layout(self.dense(self.shape, self.dtype, self.order))

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def same_layout(self, other: Spec) -> bool:
        """The stride of an axis of size one means nothing."""
        if (self.shape, self.dtype) != (other.shape, other.dtype):
            return False
        axes = zip(self.shape, self.strides, other.strides, strict=True)
        return all(size == 1 or ours == theirs for size, ours, theirs in axes)

    def layout(self) -> Handle:
        return layout(self.shape, self.dtype, self.strides)

    def empty(self) -> Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=_CPU)


class Constant:
    """A tensor's bytes, with the memory descriptor that gives their layout."""

    def __init__(self, tensor: Tensor, descriptor: Handle | None = None) -> None:
        self.tensor = tensor
        self.layout = descriptor or layout(tensor.shape, tensor.dtype, tensor.stride())


class Attributes:
    """Post-ops, in the order in which they are added, and the scales and zero points to expect."""

    def __init__(self) -> None:
        self._call = library().call
        self._handle = library().make("primitive_attr_create", "primitive_attr")
        self._post_ops = library().make("post_ops_create", "post_ops")
        self._length = 0
        self._call("primitive_attr_set_scratchpad_mode", self._handle, Dnnl.scratchpad_mode_user)
        # An environment variable could otherwise let fp32 compute in bf16.
        self._call("primitive_attr_set_fpmath_mode", self._handle, Dnnl.fpmath_mode_strict)

    def _append(self, kind: str, *args: Any) -> None:
        self._call(f"post_ops_append_{kind}", self._post_ops, *args)
        self._length += 1

    def sum(self, scale: float) -> None:
        self._append("sum", scale, 0, 0)

    def eltwise(self, algorithm: Dnnl, alpha: float, beta: float) -> None:
        self._append("eltwise", algorithm, alpha, beta)

    def binary(self, algorithm: Dnnl, other: Handle) -> int:
        """Returns the role of its operand."""
        self._append("binary", algorithm, other)
        return Dnnl.ARG_ATTR_MULTIPLE_POST_OP_BASE * self._length | Dnnl.ARG_SRC_1

    def scales(self, role: Dnnl, scales: Tensor, mask: int = 0) -> dict[int, Constant]:
        """`mask` has a bit for each axis along which they differ."""
        self._call("primitive_attr_set_scales_mask", self._handle, role, mask)
        return {Dnnl.ARG_ATTR_SCALES | role: Constant(scales)}

    def zero_point(self, role: Dnnl, value: int) -> dict[int, Constant]:
        if not value:
            return {}
        self._call("primitive_attr_set_zero_points_mask", self._handle, role, 0)
        tensor = torch.tensor([value], dtype=torch.int32, device=_CPU)
        return {Dnnl.ARG_ATTR_ZERO_POINTS | role: Constant(tensor)}

    def handle(self) -> Handle:
        self._call("primitive_attr_set_post_ops", self._handle, self._post_ops)
        return self._handle


class PrimitiveDescriptor:
    """A primitive descriptor: oneDNN's choice of kernel and layouts, before any is compiled."""

    def __init__(self, kind: str, *args: Any, attributes: Attributes | None = None) -> None:
        engine = () if kind == "reorder" else (library().engine,)  # A reorder names two itself.
        args = (*engine, *args, (attributes or Attributes()).handle())
        self.handle = library().make(f"{kind}_primitive_desc_create", "primitive_desc", *args)

    @classmethod
    def of_reorder(
        cls, source: Handle, result: Handle, attributes: Attributes | None = None
    ) -> PrimitiveDescriptor:
        engine = library().engine
        return cls("reorder", source, engine, result, engine, attributes=attributes)

    def layout(self, role: int) -> Handle:
        query = library().functions["primitive_desc_query_md"]
        borrowed = query(self.handle, Dnnl.query_exec_arg_md, role)
        return library().make("memory_desc_clone", "memory_desc", borrowed)


class PrimitiveCall(NamedTuple):
    description: PrimitiveDescriptor
    operands: Mapping[int, Spec]
    """Each operand's layout, by role. One with the result's role is accumulated into."""
    result: Spec
    constants: Mapping[int, Constant] = {}
    in_place: bool = False
    """Whether such an operand may be overwritten. If not, it is copied first."""


class View(NamedTuple):
    """The bytes of an operand in the layout `operand`, reinterpreted as `result`."""

    operand: Spec
    result: Spec


class WiredOp(NamedTuple):
    step: PrimitiveOp
    operands: Sequence[int]
    """Indices into the inputs, followed by the result of each step."""


PrimitiveOp = Callable[..., PrimitiveCall | View | list[WiredOp]]
"""A node as primitives, given a dense `Spec` of each operand. It may raise `Refused`.

Of several, the last gives the result.
"""
