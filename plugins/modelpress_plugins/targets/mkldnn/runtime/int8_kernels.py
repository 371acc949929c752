"""oneDNN's int8 kernels.

Activations are always uint8: for int8 ones, oneDNN halves the weights on a CPU without VNNI.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from modelpress_plugins.targets.mkldnn.runtime.float_kernels import CHANNELS_LAST
from modelpress_plugins.targets.mkldnn.runtime.kernel_spec import Kernel, KernelSpec, Packed, Post
from modelpress_plugins.targets.mkldnn.runtime.onednn import operator

UNIT_GRID = (1.0, 0)


class Int8Rescaling:
    """y = scale * sum(w * (x - zero_point)) + bias, with all that can be folded into those two.

    Each scale or zero point that oneDNN applies itself costs time in every call.
    """

    def __init__(self, layer: KernelSpec) -> None:
        assert layer.weight_scale is not None
        self.scale = layer.weight_scale.double() * layer.input_scale
        self.bias = torch.zeros_like(self.scale) if layer.bias is None else layer.bias.double()
        self.zero_point = layer.input_zero_point
        if not any(layer.padding):  # Padding must read as the zero point, which oneDNN sees to.
            self.bias = self.bias - self.scale * self.zero_point * layer.weight.flatten(1).sum(1)
            self.zero_point = 0

    def folded(self, post: Post) -> tuple[Tensor, Tensor, float, Post]:
        """The scale, the bias, the scale of `other`, and what is left to do of `post`."""
        other_scale, other_zero_point = post.other_grid or (1.0, 0)
        scale, bias = self.scale, self.bias - other_scale * other_zero_point
        if post.output_grid is not None:
            step, zero_point = post.output_grid
            # Saturating at zero is a ReLU.
            if post.op is None or (post.op == "relu" and zero_point == 0):
                scale, bias = scale / step, bias / step + zero_point
                other_scale /= step
                post = post._replace(op=None, arguments=(), output_grid=UNIT_GRID)
        return scale.float(), bias.float(), other_scale, post


def _arguments(
    affine: Int8Rescaling, packed: Tensor, post: Post
) -> tuple[tuple[Any, ...], Tensor, tuple[Any, ...]]:
    """Those before `other`, the bias, and those after the geometry."""
    scale, bias, other_scale, post = affine.folded(post)
    result = (*post.output_grid, None) if post.output_grid else (*UNIT_GRID, torch.float32)
    zeros = torch.zeros(len(scale), dtype=torch.int64)
    summed = (other_scale, 0, "sum", 1.0) if post.binary else ()
    return (1.0, affine.zero_point, packed, scale, zeros), bias, (*result, *summed, *post.unary())


def _accumulator(post: Post, format: torch.memory_format) -> Callable[[Tensor], Tensor]:
    """These kernels only add in place."""
    if post.in_place:
        return lambda other: other.contiguous(memory_format=format)
    return lambda other: other.clone(memory_format=format)


class Int8Convolution(Packed):
    def __init__(self, layer: KernelSpec) -> None:
        self._affine = affine = Int8Rescaling(layer)
        self._geometry = (layer.stride, layer.padding, layer.dilation, layer.groups)
        grids = (affine.scale.float(), 1.0, affine.zero_point)
        prepack = operator("prepack_int8_convolution")
        self._packed = prepack(layer.weight, *grids, *self._geometry, layer.input_size)
        self._format = CHANNELS_LAST[layer.axes]

    def kernel(self, post: Post) -> Kernel:
        weights, bias, rest = _arguments(self._affine, self._packed, post)
        args = (bias, *self._geometry, *rest)
        if post.binary is None:
            run, args = operator("int8_convolution"), (*weights, *args)
            return lambda x: run(x, *args)
        run, accumulator = operator("int8_convolution_sum"), _accumulator(post, self._format)
        return lambda x, other: run(x, *weights, accumulator(other), *args)


class Int8Linear(Packed):
    def __init__(self, layer: KernelSpec) -> None:
        self._affine = Int8Rescaling(layer)
        size = [layer.rows, layer.input_size[-1]]
        self._packed = operator("prepack_int8_linear")(layer.weight, size)

    def kernel(self, post: Post) -> Kernel:
        weights, bias, rest = _arguments(self._affine, self._packed, post)
        if post.binary is None:
            run, args = operator("int8_linear"), (*weights, bias, *rest)
            return lambda x: run(x, *args)
        run, accumulator = operator("int8_linear_sum"), _accumulator(post, torch.contiguous_format)
        return lambda x, other: run(x, *weights, accumulator(other), bias, *rest)
