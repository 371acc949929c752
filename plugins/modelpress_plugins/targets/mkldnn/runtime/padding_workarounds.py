"""Keeping convolutions away from the geometries that oneDNN 3.12 gets wrong, channels-last.

A window that meets only padding can crash it or give wrong numbers. So can a padded depth of one,
one column of results under a stride, and a padded int8 depthwise convolution with a multiplier and
a zero point. None is left once the input is padded and cut beforehand.
"""

from dataclasses import replace

from torch import Tensor
from torch.nn import functional

from modelpress_plugins.targets.mkldnn.runtime.kernel_spec import KernelSpec, Packed
from modelpress_plugins.targets.mkldnn.runtime.reshaped_layers import Prepack, Rearranged


def is_hazardous(layer: KernelSpec) -> bool:
    hazards = (_window_in_padding, _padded_depth_of_one, _one_column, _padded_multiplier)
    return bool(layer.axes) and not layer.transposed and any(found(layer) for found in hazards)


def _padded_depth_of_one(layer: KernelSpec) -> bool:
    return layer.axes == 3 and layer.input_size[2] == 1 and layer.padding[0] > 0


def _padded_multiplier(layer: KernelSpec) -> bool:
    multiplies = layer.weight.shape[1] == 1 and 1 < layer.groups < len(layer.weight)
    return multiplies and bool(layer.input_zero_point) and any(layer.padding)


def _window_in_padding(layer: KernelSpec) -> bool:
    sizes = layer.input_size[2:]
    axes = zip(sizes, layer.spans, layer.padding, layer.dilation, strict=True)
    return any(pad >= span or (pad and step > size) for size, span, pad, step in axes)


def _one_column(layer: KernelSpec) -> bool:
    return layer.stride[-1] > 1 and layer.shape_rule()(layer.input_size)[-1] == 1


def without_hazard(layer: KernelSpec, prepack: Prepack) -> Packed:
    """The result is valid for other input sizes only if the layer was not hazardous."""
    if not is_hazardous(layer):
        return prepack(layer)
    batch, channels, *sizes = layer.input_size
    sizes = [size + 2 * pad for size, pad in zip(sizes, layer.padding, strict=True)]
    stride, fill = list(layer.stride), layer.input_zero_point
    amounts = [pad for pad in reversed(layer.padding) for _ in range(2)]
    if _one_column(layer):
        sizes[-1], stride[-1] = layer.spans[-1], 1

    def padded(x: Tensor) -> Tensor:
        return functional.pad(x, amounts, value=fill)[..., : sizes[-1]]

    safe = replace(
        layer, input_size=[batch, channels, *sizes], stride=stride, padding=[0] * layer.axes
    )
    return Rearranged(prepack(safe), padded)
