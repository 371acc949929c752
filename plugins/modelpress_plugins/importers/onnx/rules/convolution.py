"""Convolutions. ATen pads both sides alike, so other padding becomes a node of its own."""

from dataclasses import replace
from typing import Any

from modelpress_plugins.importers.onnx.emitter import Emitter, Tensor, fixed, is_known
from modelpress_plugins.importers.onnx.errors import Unsupported
from modelpress_plugins.importers.onnx.rules.shapes import padded
from modelpress_plugins.importers.onnx.rules.table import rule
from modelpress_plugins.importers.onnx.rules.windows import Ints, halves, window_of


def _kernel(weight: Tensor, kernel_shape: Ints | None) -> Ints:
    return kernel_shape or [fixed("kernel's size", size) for size in weight.shape[2:]]


@rule("Conv")
def conv(
    g: Emitter,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    **settings: Any,
) -> Tensor:
    window = window_of(x, _kernel(weight, kernel_shape), **settings)
    padding = zeros = [0] * len(window.kernel)
    if window.is_symmetric:
        padding = window.before
    else:
        x = padded(x, window.before, window.after)
    return x.convolution(
        weight, bias, window.strides, padding, window.dilations, False, zeros, group
    )


@rule("ConvTranspose")
def conv_transpose(
    g: Emitter,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    output_padding: Ints | None = None,
    output_shape: Ints | None = None,
    auto_pad: str = "NOTSET",
    **settings: Any,
) -> Tensor:
    window = window_of(x, _kernel(weight, kernel_shape), **settings)
    zeros = [0] * len(window.kernel)
    extra = list(output_padding or zeros)
    if output_shape or auto_pad.startswith("SAME"):
        totals = [e + k - s for e, k, s in zip(extra, window.extents, window.strides, strict=True)]
        if output_shape:
            axes = zip(
                totals, x.shape[2:], window.strides, output_shape[-len(zeros) :], strict=True
            )
            totals = [total + size * stride - wanted for total, size, stride, wanted in axes]
        elif min(totals) < 0:
            raise Unsupported("its stride exceeds its kernel, where runtimes disagree on SAME")
        before, _ = halves([g.compute("max", total, 0) for total in totals], auto_pad)
        window = replace(
            window, before=before, after=[t - b for t, b in zip(totals, before, strict=True)]
        )

    def transposed(bias: Tensor | None, padding: list[int], extra: list[int]) -> Tensor:
        return x.convolution(
            weight, bias, window.strides, padding, window.dilations, True, extra, group
        )

    ends = [more - crop for more, crop in zip(extra, window.after, strict=True)]
    longer = [end + crop for end, crop in zip(ends, window.before, strict=True)]
    if is_known(*longer) and all(0 <= n < s for n, s in zip(longer, window.strides, strict=True)):
        return transposed(bias, window.before, longer)
    if is_known(*ends) and max(ends) <= 0:
        return padded(transposed(bias, zeros, zeros), [-crop for crop in window.before], ends)
    result = padded(transposed(None, zeros, zeros), [-crop for crop in window.before], ends)
    return result if bias is None else result + bias.along(1, x.rank)


@rule("Col2Im")
def col2im(g: Emitter, x: Tensor, image: Tensor, block: Tensor, **settings: Any) -> Tensor:
    window = window_of(x, [fixed("block's size", size) for size in block.tolist()], **settings)
    if len(window.kernel) != 2 or not window.is_symmetric:
        raise Unsupported("it has other than two spatial axes, or pads their ends unlike")
    return x.col2im(image.tolist(), window.kernel, window.dilations, window.before, window.strides)
