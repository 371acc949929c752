"""Winograd's F(4, 3) along the width, which halves the products of a 3 x 3 convolution.

Four results of a row are Aᵀ[(G w) * (Bᵀ d)], from six inputs d and three taps w. The six products,
summed over channels and rows, are one convolution of six groups with a 3 x 1 window. Each
transform is one matrix product over a whole row, so an infinity spoils the row, not just a window.
"""

import functools
from dataclasses import replace

import torch
from torch import Tensor

from modelpress_plugins.targets.mkldnn.runtime.kernel_spec import Kernel, KernelSpec, Packed, Post
from modelpress_plugins.targets.mkldnn.runtime.reshaped_layers import Prepack

TILE = 4
POINTS = 6
"""0, 1, -1, 2, -2 and infinity."""

_B = [
    [4, 0, -5, 0, 1, 0],
    [0, -4, -4, 1, 1, 0],
    [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1],
]
_G_TIMES_24 = [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]
_A = [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]


def applies(layer: KernelSpec) -> bool:
    plain = layer.precision == "fp32" and layer.groups == 1 and not layer.transposed
    unit = all(list(steps) == [1, 1] for steps in (layer.stride, layer.dilation, layer.padding))
    return plain and unit and layer.weight.shape[2:] == (3, 3)


@functools.lru_cache(maxsize=64)
def _transforms(rows: int, width: int) -> tuple[Tensor, Tensor]:
    """For each row, the matrices into its tiles' points and back. They do the padding too."""
    tiles = -(-width // TILE)
    into = torch.zeros(tiles, POINTS, tiles * TILE + 2, dtype=torch.float32)
    for tile in range(tiles):
        into[tile, :, tile * TILE : tile * TILE + POINTS] = torch.tensor(_B)
    back = torch.block_diag(*[torch.tensor(_A, dtype=torch.float32)] * tiles)[:width]
    into = into.flatten(0, 1)[:, 1 : width + 1].contiguous()
    return into.expand(rows, -1, -1), back.expand(rows, -1, -1)


class Winograd(Packed):
    def __init__(self, layer: KernelSpec, prepack: Prepack) -> None:
        batch, channels, height, width = layer.input_size
        taps = torch.tensor(_G_TIMES_24, dtype=torch.float32) / 24
        weight = torch.einsum("pw,oihw->poih", taps, layer.weight).flatten(0, 1).unsqueeze(3)
        bias = layer.bias
        if bias is not None:  # Aᵀ takes the point 1 into every result once.
            bias = torch.cat([bias * (point == 1) for point in range(POINTS)])
        size = [batch, POINTS * channels, height, -(-width // TILE)]
        grouped = replace(layer, weight=weight.contiguous(), bias=bias, input_size=size)
        self._products = prepack(replace(grouped, padding=[1, 0], groups=POINTS)).bare()
        self._outputs = len(layer.weight)

    def kernel(self, post: Post) -> Kernel | None:
        if post.binary == "mul" or post.op not in (None, "relu"):
            return None
        products, outputs, relu = self._products, self._outputs, post.op == "relu"
        add = Tensor.baddbmm_ if post.in_place else torch.baddbmm

        def run(x: Tensor, other: Tensor | None = None) -> Tensor:
            batch, _, height, width = x.shape
            rows = batch * height
            into, back = _transforms(rows, width)
            points = torch.bmm(into, x.permute(0, 2, 3, 1).reshape(rows, width, -1))
            image = points.view(batch, height, into.shape[1] // POINTS, -1).permute(0, 3, 1, 2)
            points = products(image).permute(0, 2, 3, 1).view(rows, -1, outputs)
            if other is None:
                y = torch.bmm(back, points)
            else:
                y = add(other.permute(0, 2, 3, 1).reshape(rows, width, outputs), back, points)
            return (y.relu_() if relu else y).view(batch, height, width, -1).permute(0, 3, 1, 2)

        return run
