"""Int8 layers. Each rounds its own float input, unless the layer before it already has."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from modelpress.api import (
    Array,
    Graph,
    Grid,
    GridSpec,
    IntegerKernels,
    Node,
    Scheme,
    compute_in_float,
    insert_dynamic_quantizers,
    is_quantized,
    place_quantizers,
)
from modelpress_plugins.targets.ncnn.layers import INT8_TERM, Blob, Tagged
from modelpress_plugins.targets.ncnn.linear_algebra import gemm_params
from modelpress_plugins.targets.ncnn.network import Network, Tensor
from modelpress_plugins.targets.ncnn.sizes import Shape

_FEATURE_MASK, _NO_WINOGRAD = 31, 1 << 6
_GEMM_INT8_TERM = 18
_WINOGRAD_LIMIT = 2**31 // 576
"""The int8 Winograd kernel holds 576 times each sum in 32 bits."""


NEEDS = "symmetric weights, and calibrated symmetric int8 before each layer alone"
_KERNELS = IntegerKernels(grid=lambda value: Grid.of(value, GridSpec()), requantizes=True)


def takes(scheme: Scheme) -> bool:
    rounds_inputs = scheme.static and not scheme.rounds_results
    return rounds_inputs and scheme.activations == GridSpec() and scheme.weights.symmetric


def adopt_own_quantizers(graph: Graph) -> None:
    """Restate in ncnn's scheme a graph whose int8 layers all follow the model's own quantizers.

    A layer keeps its int8 kernel if its input's grid has at most 127 steps on each side of zero.
    """
    layers = list(filter(is_quantized, graph.walk()))
    quantizers = [layer["input"].producer for layer in layers]
    if not graph.scheme or not all(node and node.op == "fake_quantize" for node in quantizers):
        return
    graph.scheme = "ncnn"
    for layer, node in zip(layers, quantizers, strict=True):
        node.output.range = -127 * node["scale"], 127 * node["scale"]
        if max(abs(node[end] - node["zero_point"]) for end in ("quant_min", "quant_max")) > 127:
            compute_in_float(graph, [layer])


def has_rows(node: Node, batch: str | None) -> bool:
    """Whether it is a linear layer on several rows, where samples along `batch` run one by one."""
    sizes = node["input"].shape[:-1] if node.op == "linear" else ()
    return any(size not in (1, batch or 1) for size in sizes)


def add_quantizers(graph: Graph, batch: str | None) -> bool:
    """A linear layer on several rows becomes a Gemm, which rounds each row by its own range.

    InnerProduct would take the calibrated range, but on rows it is seven times slower than float.
    """
    layers = [node for node in graph.nodes if is_quantized(node) and node["input"].data is None]
    on_rows = [node for node in layers if has_rows(node, batch)]
    for node in on_rows:
        insert_dynamic_quantizers([node], GridSpec(group_size=node["weight"].shape[1]))
    return place_quantizers(graph, _KERNELS) or bool(on_rows)


def rounds_rows(node: Node) -> bool:
    quantizer = node["input"].producer
    return is_quantized(node) and quantizer is not None and quantizer.op == "fake_quantize_dynamic"


def gemm(net: Network, biases: Sequence[Array]) -> Tensor:
    """The current node, which `rounds_rows`.

    Gemm has one scale for all its weights, so those of the channels are a product after it.
    """
    x, weight = net.tensor(net.node["input"].producer["input"]), net.node["weight"].quantized
    rows, (out_features, in_features) = math.prod(x.shape[:-1]), weight.integers.shape
    params = gemm_params(out_features, in_features, bool(biases)) | {_GEMM_INT8_TERM: 2}
    weights = [Tagged(weight.integers, is_int8=True), *(Tagged(b / weight.scale) for b in biases)]
    inputs = [x.view((rows, in_features))]
    sums = net.layer("Gemm", inputs, (rows, out_features), params, [*weights, np.ones(1)])
    return sums * net.constant(weight.scale)


def unrounded_input(net: Network) -> Tensor | None:
    """What the current node's quantizer reads, if the node runs in int8."""
    quantizer = net.node["input"].producer
    if not is_quantized(net.node) or quantizer is None or quantizer.op != "fake_quantize":
        return None
    return net.tensor(quantizer["input"])


def layer(
    net: Network,
    type: str,
    inputs: Sequence[Blob],
    layout: Shape,
    params: dict[int, Any],
    biases: Sequence[Any],
    rows: slice = slice(None),
) -> Tensor:
    """The current node's outputs `rows` as an int8 layer.

    Its last weight is the input's scale. ncnn's scales are inverse steps.
    """
    node, weight = net.node, net.node["weight"].quantized
    params = params | {INT8_TERM: 1 if type == "ConvolutionDepthWise" else 2}
    is_winograd = type == "Convolution" and [params[id] for id in (1, 11, 3, 13)] == [3, 3, 1, 1]
    if is_winograd and _largest_sum(node) > _WINOGRAD_LIMIT:
        params[_FEATURE_MASK] = _NO_WINOGRAD
    weights = [Tagged(weight.integers[rows], is_int8=True), *(bias[rows] for bias in biases)]
    weights += [1 / weight.scale[rows], np.array([1 / node["input"].producer["scale"]])]
    result = net.layer(type, inputs, layout, params, weights)
    net.layers[-1].rounds = node["input"]
    return result


def _largest_sum(node: Node) -> int:
    """The largest integer sum that any input could cause."""
    integers = node["weight"].quantized.integers
    rows = integers.reshape(len(integers), -1).astype(np.int64)
    positive, negative = rows.clip(min=0).sum(1), -rows.clip(max=0).sum(1)
    source = node["input"].producer["input"].producer
    while source is not None and source.op == "max_pool":
        source = source["input"].producer
    is_rectified = source is not None and source.op == "relu"
    sums = np.maximum(positive, negative) if is_rectified else positive + negative
    return 127 * int(sums.max())
