"""oneDNN's fp32 and bf16 kernels. Convolutions take and give channels-last tensors."""

import torch

from modelpress_plugins.targets.mkldnn.runtime.kernel_spec import Kernel, KernelSpec, Packed, Post
from modelpress_plugins.targets.mkldnn.runtime.onednn import operator

CHANNELS_LAST = {2: torch.channels_last, 3: torch.channels_last_3d}


class FloatLayer(Packed):
    """A convolution, a transposed one or a linear layer. Each has operators of its own."""

    def __init__(self, layer: KernelSpec) -> None:
        self._kind, self._axes = layer.site.kind, layer.axes
        self.broadcasts = self._kind == "convolution"
        padding = (layer.padding, layer.output_padding) if layer.transposed else (layer.padding,)
        geometry = (*padding, layer.stride, layer.dilation, layer.groups) if layer.axes else ()
        size = layer.input_size if layer.axes else layer.rows
        packed = operator(f"prepack_{self._kind}")(layer.weight, *geometry, size)
        self._args = (packed, layer.bias, *geometry)

    def kernel(self, post: Post) -> Kernel | None:
        if post.binary is None:
            run, args = operator(self._kind), (*self._args, *post.unary())
            return lambda x: run(x, *args)
        if self._kind == "transposed":
            return None
        run, args = operator(f"{self._kind}_binary"), (*self._args, post.binary)
        if self._kind == "convolution":
            args, format = (*args, None, post.op, [], None), CHANNELS_LAST[self._axes]
            if post.in_place:
                run = operator("convolution_sum")
                return lambda x, other: run(other.contiguous(memory_format=format), x, *args)
        elif post.op:  # The linear operator alone has no second post-op.
            return lambda x, other: run(x, other, *args).relu_()
        return lambda x, other: run(x, other, *args)
