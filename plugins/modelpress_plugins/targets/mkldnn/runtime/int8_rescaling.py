"""Folding an int8 layer's scales and zero points into one scale and one bias per channel."""

import torch
from torch import Tensor

from modelpress_plugins.targets.mkldnn.runtime.kernel_spec import KernelSpec, Post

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
        if post.output_grid is not None and post.gains is None:
            step, zero_point = post.output_grid
            # Saturating at zero is a ReLU.
            if post.op is None or (post.op == "relu" and zero_point == 0):
                scale, bias = scale / step, bias / step + zero_point
                other_scale /= step
                post = post._replace(op=None, arguments=(), output_grid=UNIT_GRID)
        return scale.float(), bias.float(), other_scale, post
