"""A layer computed as another one, on views of the same tensors."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from modelpress_plugins.targets.mkldnn.runtime.kernel_spec import Kernel, KernelSpec, Packed, Post

Prepack = Callable[[KernelSpec], Packed]


@dataclass(frozen=True)
class Rearranged(Packed):
    """`inner`, with a function applied to its input, to its other operand and to its result."""

    inner: Packed
    source: Kernel
    operand: Kernel = lambda other: other
    result: Kernel = lambda y: y

    def kernel(self, post: Post) -> Kernel | None:
        if (run := self.inner.kernel(post)) is None:
            return None
        source, operand, result = self.source, self.operand, self.result
        if post.binary is None:
            return lambda x: result(run(source(x)))
        return lambda x, other: result(run(source(x), operand(other)))


def as_2d(layer: KernelSpec, prepack: Prepack) -> Packed:
    """A 1-D convolution as one over an image of one row: only that has a channels-last kernel."""
    batch, channels, length = layer.input_size
    image = replace(
        layer,
        weight=layer.weight.unsqueeze(2),
        input_size=[batch, channels, 1, length],
        stride=[1, *layer.stride],
        padding=[0, *layer.padding],
        dilation=[1, *layer.dilation],
        output_padding=[0, *layer.output_padding],
    )

    def row(x: Tensor) -> Tensor:
        return x.unsqueeze(2)

    return Rearranged(prepack(image), row, row, lambda y: y.squeeze(2))


def as_matmul(layer: KernelSpec, prepack: Prepack) -> Packed:
    """A 1 x 1 convolution as a linear layer over the pixels."""
    batch, _, *sizes = layer.shape_rule()(layer.input_size)
    linear = replace(
        layer,
        weight=layer.weight.flatten(1),
        input_size=[batch, *sizes, layer.input_size[1]],
        stride=(),
        padding=(),
        dilation=(),
        output_padding=(),
    )
    last, first = (0, *range(2, layer.axes + 2), 1), (0, layer.axes + 1, *range(1, layer.axes + 1))
    steps = (slice(None), *(slice(None, None, stride) for stride in layer.stride))

    def pixels(x: Tensor) -> Tensor:
        return x.permute(last)

    source = pixels if set(layer.stride) == {1} else lambda x: x.permute(last)[steps]
    return Rearranged(prepack(linear), source, pixels, lambda y: y.permute(first))


def as_convolution(layer: KernelSpec, prepack: Prepack) -> Packed:
    """A linear layer as a 1 x 1 convolution over a column of pixels, one for each row."""
    convolution = replace(
        layer,
        weight=layer.weight[:, :, None, None],
        input_size=[1, layer.input_size[-1], layer.rows, 1],
        stride=[1, 1],
        padding=[0, 0],
        dilation=[1, 1],
        output_padding=[0, 0],
    )
    return _OverRows(prepack(convolution))


@dataclass(frozen=True)
class _OverRows(Packed):
    inner: Packed

    def kernel(self, post: Post) -> Kernel | None:
        run = self.inner.kernel(post)
        if run is None:
            return None

        def over_rows(*operands: Tensor) -> Tensor:
            y = run(*(x.reshape(1, -1, 1, x.shape[-1]).permute(0, 3, 1, 2) for x in operands))
            return y.permute(0, 2, 3, 1).reshape(*operands[0].shape[:-1], -1)

        return over_rows


_PAIRS = {1: torch.int16, 2: torch.int32, 4: torch.int64}
"""By the bytes in an element, a dtype that moves two elements at once."""


def space_to_depth(layer: KernelSpec, prepack: Prepack) -> Packed:
    """A stem of stride 2 with each two columns as one, of twice the channels, and of stride 1.

    Three channels fill the kernels' groups of two or four badly. Padding is done here, so that
    the kernel has no border to treat, and an int8 one no zero point.
    """
    batch, channels, height, width = layer.input_size
    (rows, columns), kernel_width = layer.padding, layer.weight.shape[3]
    even = functional.pad(layer.weight, (0, kernel_width % 2))
    weight = even.unflatten(3, (-1, 2)).permute(0, 1, 4, 2, 3).flatten(1, 2).contiguous()
    fill = layer.input_zero_point

    def paired_width(given: int) -> int:
        return (given + 2 * columns - kernel_width) // 2 + (kernel_width + 1) // 2

    def paired(x: Tensor) -> Tensor:
        right = 2 * paired_width(x.shape[3]) - x.shape[3] - columns
        padded = functional.pad(x, (columns, right, rows, rows), value=fill).contiguous()
        pairs = padded.view(-1).view(_PAIRS[x.element_size()]).view(*padded.shape[:3], -1)
        pixels = pairs.contiguous(memory_format=torch.channels_last).permute(0, 2, 3, 1)
        return pixels.reshape(-1).view(x.dtype).view(*pixels.shape[:3], -1).permute(0, 3, 1, 2)

    stem = replace(
        layer,
        weight=weight,
        input_size=[batch, 2 * channels, height + 2 * rows, paired_width(width)],
        stride=[layer.stride[0], 1],
        padding=[0, 0],
    )
    return Rearranged(prepack(stem), paired)
