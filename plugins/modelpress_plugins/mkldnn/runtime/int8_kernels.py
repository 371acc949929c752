"""oneDNN's int8 kernels.

Activations are always uint8: for int8 ones, oneDNN halves the weights on a CPU without VNNI.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from modelpress_plugins.mkldnn.runtime.float_kernels import CHANNELS_LAST
from modelpress_plugins.mkldnn.runtime.layer import Kernel, Layer, Packed, Post
from modelpress_plugins.mkldnn.runtime.onednn import operator


def _folded(layer: Layer) -> tuple[int, Tensor, Tensor, Tensor | None]:
    """The input's zero point, the weight's scales and zero points, and the bias.

    With s the product of both scales, s * sum(w * (x - z)) + b = s * sum(w * x) + b', where
    b' = b - s * z * sum(w). That spares oneDNN its correction, unless padding must read as z.
    """
    assert layer.weight_scale is not None
    scale = layer.weight_scale.double() * layer.input_scale
    zero_point, bias = layer.input_zero_point, layer.bias
    if zero_point and not any(layer.padding):
        shift = scale * zero_point * layer.weight.flatten(1).sum(1)
        zero_point, bias = 0, (-shift if bias is None else bias - shift).float()
    return zero_point, scale.float(), torch.zeros(len(scale), dtype=torch.int64), bias


def _result(post: Post) -> tuple[float, int, torch.dtype | None]:
    return (*post.output_grid, None) if post.output_grid else (1.0, 0, torch.float32)


def _unary(post: Post) -> tuple[str, list[float], str]:
    saturates_at_zero = post.output_grid is not None and post.output_grid[1] == 0
    return (Post() if post.op == "relu" and saturates_at_zero else post).unary()


def _sum(post: Post) -> tuple[Any, ...]:
    return (*_result(post), *(post.other_grid or (1.0, 0)), "sum", 1.0, *_unary(post))


def _accumulator(post: Post, format: torch.memory_format) -> Callable[[Tensor], Tensor]:
    """These kernels only add in place."""
    if post.in_place:
        return lambda other: other.contiguous(memory_format=format)
    return lambda other: other.clone(memory_format=format)


class Int8Convolution(Packed):
    def __init__(self, layer: Layer) -> None:
        zero_point, scales, zeros, self._bias = _folded(layer)
        self._geometry = (layer.stride, layer.padding, layer.dilation, layer.groups)
        packed = operator("prepack_int8_convolution")(
            layer.weight, scales, 1.0, zero_point, *self._geometry, layer.input_size
        )
        self._weights = (1.0, zero_point, packed, scales, zeros)
        self._format = CHANNELS_LAST[layer.axes]

    def kernel(self, post: Post) -> Kernel:
        weights, rest = self._weights, (self._bias, *self._geometry)
        args: tuple[Any, ...]
        if post.binary is None:
            run, args = operator("int8_convolution"), (*rest, *_result(post), *_unary(post))
            return lambda x: run(x, *weights, *args)
        run, args = operator("int8_convolution_sum"), (*rest, *_sum(post))
        accumulator = _accumulator(post, self._format)
        return lambda x, other: run(x, *weights, accumulator(other), *args)


class Int8Linear(Packed):
    def __init__(self, layer: Layer) -> None:
        zero_point, scales, zeros, self._bias = _folded(layer)
        *leading, width = layer.input_size
        size = [max(torch.Size(leading).numel(), 1), width]
        packed = operator("prepack_int8_linear")(layer.weight, size)
        self._weights = (1.0, zero_point, packed, scales, zeros)

    def kernel(self, post: Post) -> Kernel:
        weights = self._weights
        args: tuple[Any, ...]
        if post.binary is None:
            run, args = operator("int8_linear"), (self._bias, *_result(post), *_unary(post))
            return lambda x: run(x, *weights, *args)
        run, args = operator("int8_linear_sum"), (self._bias, *_sum(post))
        accumulator = _accumulator(post, torch.contiguous_format)
        return lambda x, other: run(x, *weights, accumulator(other), *args)
