"""oneDNN's int8 kernels.

Activations are always uint8: for int8 ones, oneDNN halves the weights on a CPU without VNNI.
"""

from typing import Any

import torch
from torch import Tensor

from modelpress_plugins.targets.mkldnn.runtime.float_kernels import CHANNELS_LAST
from modelpress_plugins.targets.mkldnn.runtime.int8_rescaling import UNIT_GRID, Int8Rescaling
from modelpress_plugins.targets.mkldnn.runtime.kernel_spec import Kernel, KernelSpec, Packed, Post
from modelpress_plugins.targets.mkldnn.runtime.onednn import operator


class Int8Layer(Packed):
    """A convolution or a linear layer. Their operators differ only in the geometry."""

    def __init__(self, layer: KernelSpec) -> None:
        self._rescaling = rescaling = Int8Rescaling(layer)
        self._name = "int8_convolution" if layer.axes else "int8_linear"
        self._format = CHANNELS_LAST.get(layer.axes, torch.contiguous_format)
        self._geometry: tuple[Any, ...] = ()
        prepack = operator(f"prepack_{self._name}")
        if layer.axes:
            self._geometry = (layer.stride, layer.padding, layer.dilation, layer.groups)
            grids = (rescaling.scale.float(), 1.0, rescaling.zero_point)
            self._packed = prepack(layer.weight, *grids, *self._geometry, layer.input_size)
        else:
            self._packed = prepack(layer.weight, [layer.rows, layer.input_size[-1]])

    def kernel(self, post: Post) -> Kernel | None:
        if post.gains is not None:
            return None
        scale, bias, other_scale, post = self._rescaling.folded(post)
        zeros = torch.zeros(len(scale), dtype=torch.int64)
        weights = (1.0, self._rescaling.zero_point, self._packed, scale, zeros)
        result = (*post.output_grid, None) if post.output_grid else (*UNIT_GRID, torch.float32)
        summed = (other_scale, 0, "sum", 1.0) if post.binary else ()
        args = (bias, *self._geometry, *result, *summed, *post.unary())
        if post.binary is None:
            run, args = operator(self._name), (*weights, *args)
            return lambda x: run(x, *args)
        # These kernels only add in place.
        accumulator: Kernel = Tensor.contiguous if post.in_place else Tensor.clone
        run, format = operator(f"{self._name}_sum"), self._format
        return lambda x, other: run(x, *weights, accumulator(other, memory_format=format), *args)
