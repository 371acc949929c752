"""The ways to run a layer. A build names one for each of its layers."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from modelpress_plugins.targets.mkldnn.runtime import reshaped_layers, winograd
from modelpress_plugins.targets.mkldnn.runtime.float_kernels import FloatLayer
from modelpress_plugins.targets.mkldnn.runtime.int8_kernels import Int8Layer
from modelpress_plugins.targets.mkldnn.runtime.kernel_spec import KernelSpec, Packed
from modelpress_plugins.targets.mkldnn.runtime.padding_workarounds import without_hazard
from modelpress_plugins.targets.mkldnn.runtime.primitives import library
from modelpress_plugins.targets.mkldnn.runtime.primitives.layers import PrimitiveLayer
from modelpress_plugins.targets.mkldnn.runtime.torch_kernels import Native

_WIDEST_INT8_POINTWISE = 2048
"""With more inputs, torch's operator may repack the convolution's weights in every call."""


def direct(layer: KernelSpec) -> Packed:
    if layer.axes == 1:
        return reshaped_layers.as_2d(layer, direct)
    if library.is_available() and not layer.transposed:
        return PrimitiveLayer(layer)
    return Int8Layer(layer) if layer.precision == "int8" else FloatLayer(layer)


def _has_primitive(layer: KernelSpec) -> bool:
    """torch lets a dilated transposed convolution's output padding reach the stride."""
    return all(map(operator.lt, layer.output_padding, layer.stride))


def _is_pointwise(layer: KernelSpec) -> bool:
    dense = layer.groups == 1 and not layer.transposed and not any(layer.padding)
    return dense and set(layer.weight.shape[2:]) == {1}


def _matmul_is_faster(layer: KernelSpec) -> bool:
    return layer.precision == "int8" and layer.weight.shape[1] > _WIDEST_INT8_POINTWISE


def _has_unaligned_int8_groups(layer: KernelSpec) -> bool:
    """Without VNNI, oneDNN has only its slow reference kernel for these."""
    sizes = len(layer.weight) // layer.groups, layer.weight.shape[1]
    grouped = layer.precision == "int8" and layer.groups > 1 and sizes != (1, 1)
    return grouped and any(size % 4 for size in sizes)


def _is_stem(layer: KernelSpec) -> bool:
    strided = layer.axes == 2 and layer.stride[1] == 2 and layer.dilation[1] == 1
    return strided and layer.groups == 1 and not layer.transposed and layer.weight.shape[1] == 3


@dataclass(frozen=True)
class Algorithm:
    pack: Callable[[KernelSpec], Packed]
    applies: Callable[[KernelSpec], bool]
    preferred: Callable[[KernelSpec], bool] = lambda layer: False
    """The heuristic. It never asks about the CPU, so that every machine writes the same build."""
    reproducible: bool = True
    """torch's own kernels may call MKL, whose order of summation depends on alignment."""
    reads_plain: bool = False
    """Whether a channels-last input would be of no use to it."""

    def prepack(self, layer: KernelSpec) -> Packed:
        return without_hazard(layer, self.pack)


ALGORITHMS = {
    "direct": Algorithm(direct, _has_primitive),
    "matmul": Algorithm(
        partial(reshaped_layers.as_matmul, prepack=direct),
        _is_pointwise,
        preferred=_matmul_is_faster,
    ),
    "convolution": Algorithm(
        partial(reshaped_layers.as_convolution, prepack=direct),
        lambda layer: not layer.axes and layer.precision != "int8",
    ),
    "space_to_depth": Algorithm(
        partial(reshaped_layers.space_to_depth, prepack=direct), _is_stem, reads_plain=True
    ),
    "winograd": Algorithm(
        partial(winograd.Winograd, prepack=direct), winograd.applies, reproducible=False
    ),
    "native": Algorithm(
        partial(Native, channels_last=True),
        lambda _: True,
        preferred=_has_unaligned_int8_groups,
        reproducible=False,
    ),
    "native_plain": Algorithm(
        partial(Native, channels_last=False),
        lambda layer: layer.axes > 0,
        reproducible=False,
        reads_plain=True,
    ),
}


def candidates(layer: KernelSpec) -> list[str]:
    """The algorithms that can run the layer, with the heuristic's choice first."""
    names = [name for name, algorithm in ALGORITHMS.items() if algorithm.applies(layer)]
    return sorted(names, key=lambda name: not ALGORITHMS[name].preferred(layer))
