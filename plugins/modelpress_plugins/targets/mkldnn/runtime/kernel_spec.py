"""The arguments of `mkldnn::prepack` and `mkldnn::run`, in the form that kernels take."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from modelpress.api import Array, Node, Value
from modelpress_plugins.targets.mkldnn.post_ops import POST_OPS, Site

Kernel = Callable[..., Tensor]
Grid = tuple[float, int]
"""A scale and a zero point."""

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "int8": torch.uint8}


@dataclass(frozen=True, eq=False)
class KernelSpec:
    """A convolution or, with no spatial axes, a linear layer."""

    precision: str
    weight: Tensor
    bias: Tensor | None
    input_size: Sequence[int]
    stride: Sequence[int] = ()
    padding: Sequence[int] = ()
    dilation: Sequence[int] = ()
    transposed: bool = False
    output_padding: Sequence[int] = ()
    groups: int = 1
    weight_scale: Tensor | None = None
    input_scale: float = 1.0
    input_zero_point: int = 0

    @classmethod
    def of(cls, prepack: Node) -> KernelSpec:
        return cls(**settings_of(prepack, "algorithm", "dynamic"))

    @property
    def axes(self) -> int:
        return len(self.stride)

    @property
    def rows(self) -> int:
        """Of the matrix that a linear layer's input is. An empty one counts as one."""
        return max(math.prod(self.input_size[:-1]), 1)

    @property
    def dtype(self) -> torch.dtype:
        """Of the input."""
        return DTYPES[self.precision]

    @property
    def float_dtype(self) -> torch.dtype:
        """Of a result that is not quantized."""
        return torch.bfloat16 if self.precision == "bf16" else torch.float32

    @property
    def site(self) -> Site:
        kind = "transposed" if self.transposed else "convolution" if self.axes else "linear"
        return Site(kind, self.precision, len(self.input_size), self.groups)

    @property
    def spans(self) -> list[int]:
        """How far a window reaches along each axis."""
        axes = zip(self.weight.shape[2:], self.dilation, strict=True)
        return [(size - 1) * step + 1 for size, step in axes]

    def shape_rule(self) -> Callable[[Sequence[int]], tuple[int, ...]]:
        """From an input's shape to the result's. It does not keep the weights alive."""
        first, second = self.weight.shape[:2]
        if not self.axes:
            return lambda shape: (*shape[:-1], first)
        axes = list(zip(self.spans, self.stride, self.padding, self.output_padding, strict=True))
        transposed, channels = self.transposed, second * self.groups if self.transposed else first

        def size(given: int, span: int, stride: int, padding: int, extra: int) -> int:
            if transposed:
                return (given - 1) * stride - 2 * padding + span + extra
            return (given + 2 * padding - span) // stride + 1

        return lambda shape: (
            shape[0],
            channels,
            *(size(given, *axis) for given, axis in zip(shape[2:], axes, strict=True)),
        )


def settings_of(node: Node, *omitted: str) -> dict[str, Any]:
    """A node's other arguments, which must be known at load. Constants become tensors."""
    return {
        name: _tensor(item) if isinstance(item, Value) else item
        for name, item in node.args.items()
        if name not in omitted
    }


def _tensor(value: Value) -> Tensor:
    assert value.data is not None
    tensor = as_tensor(value.data)
    return tensor.view(torch.bfloat16) if tensor.dtype == torch.int16 else tensor


def as_tensor(array: Array) -> Tensor:
    return torch.from_numpy(array if array.flags.writeable else array.copy())


class Post(NamedTuple):
    """What follows a layer. Without a grid, `other` or the result is a float tensor."""

    binary: str | None = None
    in_place: bool = False
    op: str | None = None
    arguments: Sequence[Any] = ()
    other_grid: Grid | None = None
    output_grid: Grid | None = None
    gains: Tensor | None = None
    """A factor for each channel, between `op` and `output_grid`. Never with `binary`."""

    @classmethod
    def of(cls, run: Node) -> Post:
        def grid(name: str) -> Grid | None:
            present = f"{name}_scale" in run.args
            return (run[f"{name}_scale"], run[f"{name}_zero_point"]) if present else None

        get = run.args.get
        unary = get("post_op"), get("post_op_arguments", ())
        gains = _tensor(run["output_gains"]) if "output_gains" in run.args else None
        grids = grid("other"), grid("output")
        return cls(get("binary"), get("in_place", False), *unary, *grids, gains)

    def unary(self) -> tuple[str, list[float], str]:
        """The three arguments that describe `op` to torch's oneDNN operators."""
        if self.op is None:
            return "none", [], ""
        post_op = POST_OPS[self.op]
        return post_op.attr, post_op.scalars(*self.arguments), post_op.algorithm(*self.arguments)


class Packed(ABC):
    """A layer whose weights are ready for one algorithm."""

    broadcasts: bool = False
    """Whether `other` may have one element per channel."""

    @abstractmethod
    def kernel(self, post: Post) -> Kernel | None:
        """A function of the input and `other`, or None if it cannot apply all of `post`.

        It is never None for `Post()`.
        """

    def bare(self) -> Kernel:
        """The layer alone, unrounded if possible, for a `post` that must be applied apart."""
        kernel = self.kernel(Post())
        assert kernel is not None
        return kernel
