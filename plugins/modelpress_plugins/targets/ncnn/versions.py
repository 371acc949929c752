"""The oldest release of ncnn that computes a file rightly.

ncnn skips a parameter that it does not know, and takes an unknown op code as nothing to do. So a
release that is too old often loads the file, and gives garbage.
"""

from collections.abc import Callable, Iterator, Sequence
from importlib.metadata import version
from typing import NamedTuple

from modelpress.api import OldestRuntime
from modelpress_plugins.targets.ncnn.layers import FEATURE_MASK, Layer

FIRST = 20230816
"""The oldest release that builds are tested in. Before it, BinaryOp broadcasts by other rules."""

_LAYERS = {
    FIRST: """
        AbsVal BNLL BatchNorm Bias BinaryOp Cast Clip Concat Convolution Convolution1D Convolution3D
        ConvolutionDepthWise ConvolutionDepthWise1D ConvolutionDepthWise3D CopyTo Crop CumulativeSum
        Deconvolution Deconvolution1D Deconvolution3D DeconvolutionDepthWise
        DeconvolutionDepthWise1D DeconvolutionDepthWise3D DeepCopy DeformableConv2D Dequantize
        DetectionOutput Dropout ELU Einsum Eltwise Embed Exp ExpandDims Flatten Fold GELU GLU GRU
        Gemm GridSample GroupNorm HardSigmoid HardSwish InnerProduct Input InstanceNorm Interp LRN
        LSTM LayerNorm Log MVN MatMul MemoryData Mish MultiHeadAttention Noop Normalize PReLU
        PSROIPooling Packing Padding Permute PixelShuffle Pooling Pooling1D Pooling3D Power PriorBox
        Proposal Quantize RNN ROIAlign ROIPooling ReLU Reduction Reorg Requantize Reshape SELU Scale
        ShuffleChannel Sigmoid Slice Softmax Softplus Split Squeeze StatisticsPooling Swish TanH
        Threshold Tile UnaryOp Unfold YoloDetectionOutput Yolov3DetectionOutput
    """,
    20231027: "CELU Diag Erf Shrink",
    20240820: "RMSNorm",
    20241226: "InverseSpectrogram Spectrogram",
    20250916: "Flip",
    20260114: "RotaryEmbed SDPA",
}
_RELEASE_OF_LAYER = {type: release for release, types in _LAYERS.items() for type in types.split()}


class Feature(NamedTuple):
    """What some layers do rightly only since a later release than their first."""

    release: int
    name: str
    types: str
    is_used: Callable[[Layer], bool]


def _has(*ids: int) -> Callable[[Layer], bool]:
    return lambda layer: any(id in layer.params for id in ids)


def _has_code_from(first: int) -> Callable[[Layer], bool]:
    return lambda layer: layer.params.get(0, 0) >= first


def _along(axis: int, ranks: Sequence[int]) -> Callable[[Layer], bool]:
    return lambda layer: layer.params.get(0, 0) == axis and len(layer.inputs[0].layout) in ranks


def _keeps_an_axis(layer: Layer) -> bool:
    return -233 in (layer.params.get(8), layer.params.get(18))


def _has_string(layer: Layer) -> bool:
    return any(isinstance(item, str) for item in layer.params.values())


_DECONVOLUTIONS = "Deconvolution Deconvolution1D DeconvolutionDepthWise DeconvolutionDepthWise1D"
_FEATURES = (
    Feature(20231027, "a compact constant", "MemoryData", _has(21)),
    Feature(20231027, "a permuted grid", "GridSample", _has(3)),
    Feature(20231027, "cutting at indices", "Slice", _has(2)),
    Feature(20231027, "an axis that keeps its size", "Pooling", _keeps_an_axis),
    Feature(20240102, "a computed weight", _DECONVOLUTIONS, _has(28)),
    Feature(20240410, "fp16", "Softmax", lambda layer: FEATURE_MASK not in layer.params),
    Feature(20240820, "int8", "GRU LSTM RNN", _has(8)),
    Feature(20240820, "a scale", "MultiHeadAttention", _has(6)),
    Feature(20241226, "int8", "Embed Gemm MultiHeadAttention", _has(18)),
    Feature(20250428, "a shape expression", "Crop Interp Reshape", _has_string),
    Feature(20260114, "the second of four axes", "Tile", _along(1, ranks=[4])),
    # From 20250428 until then, threads leave out the rest that they cannot share evenly.
    Feature(20260114, "the first of several axes", "Softmax", _along(0, ranks=[2, 3, 4])),
    Feature(20260114, "a key-value cache", "MultiHeadAttention", _has(7)),
    Feature(20260526, "a newer function", "UnaryOp", _has_code_from(20)),
    Feature(20260526, "a newer function", "BinaryOp", _has_code_from(12)),
)


def oldest_runtime(layers: Sequence[Layer]) -> OldestRuntime:
    needs = [(FIRST, "older releases are not tested")]
    needs += [need for layer in layers for need in _needs(layer)]
    release, because = max(needs, key=lambda need: need[0])
    return OldestRuntime(package="ncnn", version=f"1.0.{release}", because=because)


def _needs(layer: Layer) -> Iterator[tuple[int, str]]:
    # Of a layer that is not listed, it is known only that the installed release has it.
    release = _RELEASE_OF_LAYER.get(layer.type) or int(version("ncnn").split(".")[2])
    yield release, f"the {layer.type} layer"
    for feature in _FEATURES:
        if layer.type in feature.types.split() and feature.is_used(layer):
            yield feature.release, f"{feature.name} in {layer.type}"
