"""The layers that cannot stand fp16, by their kind, their constants and their blobs' ranges."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

import numpy as np

from modelpress.api import Array, Graph, Node, Value, ops_tagged
from modelpress_plugins.targets.ncnn.layers import LARGEST_FLOAT, Blob, Layer, Tagged
from modelpress_plugins.targets.ncnn.network import Network
from modelpress_plugins.targets.ncnn.sizes import is_fixed

LARGEST_PEAK = 2.0**10
"""Fp16 ends at 2^16. The rest is room for other samples, and for sums inside a kernel."""

LARGEST_WINOGRAD_PEAK = 2.0**8
"""Around a 3x3 convolution of stride 1, whose transforms magnify values up to 225 times."""

SMALLEST_PEAK = 2.0**-10
"""Fp16 loses digits below 2^-14, where most values of a blob with a lower peak would lie."""

_HALF = np.finfo(np.float16)
_NORMS = ("LayerNorm", "RMSNorm", "GroupNorm")
"""They add their epsilon in float32."""

_STAND_FP16 = {
    *("Input", "MemoryData", "Split", "Reshape", "Permute", "Slice", "Concat", "Crop", "Padding"),
    *("Tile", "Flip", "PixelShuffle", "Interp", "Eltwise", "BatchNorm", *_NORMS),
    *("Convolution", "Deconvolution", "DeconvolutionDepthWise"),
    *("InnerProduct", "Gemm", "MatMul", "Reduction"),
    *("ReLU", "PReLU", "Clip", "ELU", "GELU", "Erf", "Sigmoid", "TanH", "Swish"),
    *("HardSigmoid", "HardSwish"),
}
"""Each is smooth, and holds nothing inside that is far larger than its blobs."""

_STAND_FP16_IF: dict[str, Callable[[Layer], bool]] = {
    # Sums, products, extremes, and division by a number.
    "BinaryOp": lambda layer: (
        layer.params.get(0, 0) in (0, 1, 2, 4, 5, 7) or (layer.params[0] == 3 and 2 in layer.params)
    ),
    "UnaryOp": lambda layer: layer.params.get(0, 0) in (0, 1),  # abs and neg.
    "ConvolutionDepthWise": lambda layer: not _meets_faulty_kernel(layer),
    # These two sum in fp16, where a long sum of positive terms stops growing.
    "Pooling": lambda layer: (
        not layer.params.get(0) or layer.params.get(1, 1) * layer.params.get(11, 1) <= 64
    ),
    "Softmax": lambda layer: (
        is_fixed(length := layer.inputs[0].layout[layer.params.get(0, 0)]) and length <= 256
    ),
}


def unfit_layers(
    layers: Sequence[Layer], graph: Graph, net: Network, peaks: Mapping[str, float]
) -> set[Layer]:
    """`peaks` has each blob's largest magnitude on the samples, by its name."""
    wide = _integer_blobs(layers, net)
    wide |= {b for layer in layers for b in layer.outputs if not _fits(peaks.get(b.name, 0.0))}
    unfit = {
        layer
        for layer in layers
        if not (_kind_fits(layer) and _constants_fit(layer))
        or not wide.isdisjoint(layer.inputs + layer.outputs)
        or _overflows_winograd(layer, peaks)
    }
    # The layers that a rule makes of one op may count on each other's exact results.
    nodes = {layer.node for layer in unfit if layer.node} | _mask_readers(graph)
    unfit |= {layer for layer in layers if layer.node in nodes}
    # In fp16, some inputs of an int8 layer would round to the next step, and that spreads.
    int8 = [layer for layer in layers if any(map(_is_int8, layer.weights))]
    return with_light_feeders(layers, unfit) | _with_feeders(layers, int8, lambda _: True)


def with_light_feeders(layers: Sequence[Layer], chosen: Collection[Layer]) -> set[Layer]:
    """And what leads to them, back to a layer with weights. Fp16 would save little time there."""
    return _with_feeders(layers, chosen, lambda layer: not layer.weights and layer.type != "MatMul")


def _with_feeders(
    layers: Sequence[Layer], chosen: Iterable[Layer], joins: Callable[[Layer], bool]
) -> set[Layer]:
    found, read = set(chosen), set[Blob]()
    for layer in reversed(layers):
        if layer in found or (joins(layer) and not read.isdisjoint(layer.outputs)):
            found.add(layer)
            read.update(layer.inputs)
    return found


def _fits(peak: float) -> bool:
    return peak == 0 or SMALLEST_PEAK <= peak <= LARGEST_PEAK


def _overflows_winograd(layer: Layer, peaks: Mapping[str, float]) -> bool:
    peak = max(peaks.get(blob.name, 0.0) for blob in layer.inputs + layer.outputs)
    return layer.type == "Convolution" and _is_3x3(layer, stride=1) and peak > LARGEST_WINOGRAD_PEAK


def _meets_faulty_kernel(layer: Layer) -> bool:
    """ncnn's fp16 kernel for a 3x3 depthwise convolution of stride 2, on channels in eights, makes
    four columns at a time. If two or three are left, it takes two inputs from the wrong row."""
    channels, _, width = layer.outputs[0].layout if _is_3x3(layer, stride=2) else (1, 1, 1)
    return channels % 8 == 0 and (not is_fixed(width) or width % 4 >= 2)


def _is_3x3(layer: Layer, stride: int) -> bool:
    return [layer.params.get(id) for id in (1, 11, 3, 13)] == [3, 3, stride, stride]


def _kind_fits(layer: Layer) -> bool:
    """A kind that is not listed, such as one from a plugin's rule, is taken not to."""
    condition = _STAND_FP16_IF.get(layer.type)
    return condition(layer) if condition else layer.type in _STAND_FP16


def _is_int8(weight: Array | Tagged) -> bool:
    return isinstance(weight, Tagged) and weight.is_int8


def _constants_fit(layer: Layer) -> bool:
    items = [x for p in layer.params.values() for x in (p if isinstance(p, list | tuple) else [p])]
    sizes = [abs(float(item)) for item in items if isinstance(item, float | np.floating)]
    if layer.type not in ("BinaryOp", "Padding") and LARGEST_FLOAT in sizes:
        sizes.remove(LARGEST_FLOAT)  # The open side of a clip may as well be infinite.
    sizes *= layer.type not in _NORMS
    for weight in layer.weights:
        peak = float(np.abs(weight.array if isinstance(weight, Tagged) else weight).max(initial=0))
        sizes.append(peak if isinstance(weight, Tagged) else max(peak, 1.0))  # A bias may vanish.
    return all(
        size == 0 or float(_HALF.smallest_normal) <= size <= float(_HALF.max) for size in sizes
    )


def _integer_blobs(layers: Sequence[Layer], net: Network) -> set[Blob]:
    """Fp16 lacks most integers over 2048, and a truth value hangs on an exact comparison."""
    blobs = {
        tensor.blob
        for value, tensor in net.tensors.items()
        if tensor.blob and np.dtype(value.dtype).kind != "f"
    }
    for layer in layers:
        if layer.type in ("Split", "Reshape") and layer.inputs[0] in blobs:
            blobs.update(layer.outputs)
    return blobs


def _mask_readers(graph: Graph) -> set[Node]:
    """The nodes that a constant beyond fp16 can reach, even if no sample has masked anything."""
    passing = (ops_tagged("elementwise") - ops_tagged("activation")) | ops_tagged("rearrangement")
    passing |= ops_tagged("expansion")
    masks: set[Value] = {value for value in graph.constants() if _is_huge(value.data)}
    readers = set()
    for node in graph.walk():
        numbers = [item for item in node.args.values() if isinstance(item, float)]
        if not masks.isdisjoint(node.inputs) or (node.op != "clamp" and _is_huge(numbers)):
            readers.add(node)
            masks.update(v for v in node.outputs if node.op in passing and v.dtype != "bool")
    return readers


def _is_huge(data: object) -> bool:
    array = np.asarray(data)
    return array.dtype.kind == "f" and float(np.abs(array).max(initial=0)) > float(_HALF.max)
