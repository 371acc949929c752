"""oneDNN's fp32 and bf16 kernels. Convolutions take and give channels-last tensors."""

from typing import Any

import torch
from torch import Tensor

from modelpress_plugins.targets.mkldnn.runtime.kernel_spec import Kernel, KernelSpec, Packed, Post
from modelpress_plugins.targets.mkldnn.runtime.onednn import operator

CHANNELS_LAST = {2: torch.channels_last, 3: torch.channels_last_3d}


class Convolution(Packed):
    broadcasts = True

    def __init__(self, layer: KernelSpec) -> None:
        geometry = (layer.padding, layer.stride, layer.dilation, layer.groups)
        packed = operator("prepack_convolution")(layer.weight, *geometry, layer.input_size)
        self._args = (packed, layer.bias, *geometry)
        self._format = CHANNELS_LAST[layer.axes]

    def kernel(self, post: Post) -> Kernel:
        args: tuple[Any, ...]
        if post.binary is None:
            run, args = operator("convolution"), (*self._args, *post.unary())
            return lambda x: run(x, *args)
        args, format = (*self._args, post.binary, None, post.op, [], None), self._format
        if post.in_place:
            run = operator("convolution_sum")
            return lambda x, other: run(other.contiguous(memory_format=format), x, *args)
        run = operator("convolution_binary")
        return lambda x, other: run(x, other, *args)


class Transposed(Packed):
    def __init__(self, layer: KernelSpec) -> None:
        geometry = (layer.padding, layer.output_padding, layer.stride, layer.dilation, layer.groups)
        packed = operator("prepack_transposed")(layer.weight, *geometry, layer.input_size)
        self._args = (packed, layer.bias, *geometry)

    def kernel(self, post: Post) -> Kernel | None:
        run, args = operator("transposed"), (*self._args, *post.unary())
        return None if post.binary else lambda x: run(x, *args)


class Linear(Packed):
    def __init__(self, layer: KernelSpec) -> None:
        self._args = (operator("prepack_linear")(layer.weight, layer.rows), layer.bias)

    def kernel(self, post: Post) -> Kernel:
        args: tuple[Any, ...]
        if post.binary is None:
            run, args = operator("linear"), (*self._args, *post.unary())
            return lambda x: run(x, *args)
        run, args = operator("linear_binary"), (*self._args, post.binary)

        def with_relu(x: Tensor, other: Tensor) -> Tensor:
            return run(x, other, *args).relu_()  # This operator alone has no second post-op.

        return with_relu if post.op else lambda x, other: run(x, other, *args)
