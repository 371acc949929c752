"""A layer on torch's public kernels, in float32, with nothing fused."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from modelpress_plugins.targets.mkldnn import rules
from modelpress_plugins.targets.mkldnn.runtime.conversions import dequantizer
from modelpress_plugins.targets.mkldnn.runtime.kernel_spec import Kernel, KernelSpec, Packed, Post


class Native(Packed):
    def __init__(self, layer: KernelSpec, channels_last: bool) -> None:
        weight = layer.weight.float()
        if layer.weight_scale is not None:
            weight = weight * layer.weight_scale.view(-1, *[1] * (weight.ndim - 1))
        if layer.axes:
            # torch runs a convolution channels-last if its weight is.
            format = rules.weight_format(weight.ndim, layer.groups > 1, channels_last)
            grouped = weight.reshape(rules.weight_dims(weight.shape, layer.groups))
            weight = rules.in_format(grouped, format).reshape(weight.shape)
        self._args = (weight, None if layer.bias is None else layer.bias.float())
        self._geometry: tuple[Any, ...] = (
            *(layer.stride, layer.padding, layer.dilation),
            *(layer.transposed, layer.output_padding, layer.groups),
        )
        self._format = rules.source_format(weight.ndim, channels_last) if layer.axes else None
        self._dtype = layer.float_dtype
        self._widen: Kernel = Tensor.float
        if layer.precision == "int8":
            self._widen = dequantizer(layer.input_scale, layer.input_zero_point)

    def kernel(self, post: Post) -> Kernel | None:
        return (lambda x: self._run(x).to(self._dtype)) if post == Post() else None

    def bare(self) -> Kernel:
        return self._run

    def _run(self, x: Tensor) -> Tensor:
        if self._format is None:
            return functional.linear(self._widen(x), *self._args)
        x = rules.in_format(self._widen(x), self._format)
        return torch.convolution(x, *self._args, *self._geometry)
