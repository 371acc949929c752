"""Int8 layers. Each rounds its own float input, unless the layer before it already has."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from modelpress.api import Grid, GridSpec, IntegerKernels, Node, Scheme, is_quantized
from modelpress_plugins.targets.ncnn.layers import INT8_TERM, Blob, Tagged
from modelpress_plugins.targets.ncnn.network import Network, Tensor
from modelpress_plugins.targets.ncnn.sizes import Shape

_FEATURE_MASK, _NO_WINOGRAD = 31, 1 << 6
_WINOGRAD_LIMIT = 2**31 // 576
"""The int8 Winograd kernel holds 576 times each sum in 32 bits."""


NEEDS = "symmetric weights, and calibrated symmetric int8 before each layer alone"
KERNELS = IntegerKernels(grid=lambda value: Grid.of(value, GridSpec()), requantizes=True)


def takes(scheme: Scheme) -> bool:
    rounds_inputs = scheme.static and not scheme.rounds_results
    return rounds_inputs and scheme.activations == GridSpec() and scheme.weights.symmetric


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
