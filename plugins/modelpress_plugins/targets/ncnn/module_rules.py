"""pnnx operators that one ncnn layer does whole. A rule that returns None leaves it to the ops."""

from collections.abc import Callable

import numpy as np

from modelpress_plugins.targets.ncnn.layers import Tagged
from modelpress_plugins.targets.ncnn.network import Network, Tensor
from modelpress_plugins.targets.ncnn.rules.normalization import rows_of
from modelpress_plugins.targets.pnnx.operators import Operator


def _attention(net: Network, operator: Operator, *inputs: Tensor) -> Tensor | None:
    params, tensors = operator.params, operator.tensors
    width, length_axis = params["embed_dim"], int(params["batch_first"])
    is_one_sequence = all(x.rank == 3 and x.shape[1 - length_axis] == 1 for x in inputs)
    if operator.keys or not is_one_sequence:
        return None
    if "in_proj_weight" in tensors:
        weights = np.split(tensors["in_proj_weight"], 3)
    else:
        weights = [tensors[f"{part}_proj_weight"] for part in "qkv"]
    zeros = np.zeros(3 * width, np.float32)
    biases = [*np.split(tensors.get("in_proj_bias", zeros), 3)]
    biases.append(tensors.get("out_proj.bias", zeros[:width]))
    pairs = zip([*weights, tensors["out_proj.weight"]], biases, strict=True)
    arrays = [array for weight, bias in pairs for array in (Tagged(weight), bias)]
    blobs = [x.view((x.shape[length_axis], x.shape[2])) for x in inputs]
    ids = {0: width, 1: params["num_heads"], 2: width * width, 3: params["kdim"], 4: params["vdim"]}
    return net.layer("MultiHeadAttention", blobs, blobs[0].layout, ids, arrays, inputs[0].shape)


def _rms_norm(net: Network, operator: Operator, x: Tensor) -> Tensor:
    width, weights = int(np.prod(operator.params["normalized_shape"])), [*operator.tensors.values()]
    params = {0: width, 1: float(operator.params["eps"]), 2: len(weights)}
    return x.through("RMSNorm", params, weights, rows_of(x, width))


def _pixel_shuffle(net: Network, operator: Operator, x: Tensor) -> Tensor | None:
    if x.rank != 4 or x.shape[0] != 1:
        return None
    factor, (channels, height, width) = operator.params["upscale_factor"], x.shape[1:]
    layout = (channels // factor**2, height * factor, width * factor)
    return net.layer("PixelShuffle", [x.view(x.shape[1:])], layout, {0: factor}, (), (1, *layout))


RULES: dict[str, Callable[..., Tensor | None]] = {
    "nn.MultiheadAttention": _attention,
    "nn.RMSNorm": _rms_norm,
    "nn.PixelShuffle": _pixel_shuffle,
}
