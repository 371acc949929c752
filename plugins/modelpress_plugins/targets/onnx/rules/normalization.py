"""Batch, layer and group normalization."""

import numpy as np

from modelpress.api import Node
from modelpress_plugins.targets.onnx.emitter import Emitter, Rule, Tensor


def _affine(onnx: Emitter, node: Node, shape: list[int]) -> list[Tensor]:
    """The weight and the bias, with ones and zeros for those that the node lacks."""
    return [
        node[name] or onnx.constant(np.full(shape, neutral), node["input"].dtype)
        for name, neutral in (("weight", 1), ("bias", 0))
    ]


def batch_norm(onnx: Emitter, node: Node) -> Tensor:
    mean, variance = node["running_mean"], node["running_var"]
    affine = _affine(onnx, node, mean.shape)
    return onnx.BatchNormalization(
        node["input"], *affine, mean, variance, epsilon=float(node["eps"])
    )


def layer_norm(onnx: Emitter, node: Node) -> Tensor:
    x, shape = node["input"], node["normalized_shape"]
    weight, bias = _affine(onnx, node, shape)
    axes = list(range(-len(shape), 0))
    if onnx.opset >= 17:
        return onnx.LayerNormalization(x, weight, bias, axis=axes[0], epsilon=float(node["eps"]))
    centred = onnx.Sub(x, onnx.reduce("ReduceMean", x, axes, keepdim=True))
    squares = onnx.Pow(centred, onnx.constant(2, x.dtype))
    variance = onnx.reduce("ReduceMean", squares, axes, keepdim=True)
    deviation = onnx.Sqrt(onnx.Add(variance, onnx.constant(node["eps"], x.dtype)))
    return onnx.Add(onnx.Mul(onnx.Div(centred, deviation), weight), bias)


def group_norm(onnx: Emitter, node: Node) -> Tensor:
    """An instance norm over the groups: GroupNormalization changed its meaning between opsets."""
    x, groups, eps = node["input"], node["num_groups"], float(node["eps"])
    if x.rank > 2 and x.shape[1] == groups:
        return onnx.InstanceNormalization(x, *_affine(onnx, node, [groups]), epsilon=eps)
    neutral = np.ones(groups, x.dtype), np.zeros(groups, x.dtype)
    grouped = onnx.InstanceNormalization(onnx.Reshape(x, [0, groups, -1]), *neutral, epsilon=eps)
    result = onnx.Reshape(grouped, [onnx.size(x, dim) for dim in range(x.rank)])
    for op, operand in ((onnx.Mul, node["weight"]), (onnx.Add, node["bias"])):
        if operand is not None:
            result = op(result, onnx.Reshape(operand, [-1, *[1] * (x.rank - 2)]))
    return result


RULES: dict[str, Rule] = {
    "batch_norm": batch_norm,
    "layer_norm": layer_norm,
    "group_norm": group_norm,
}
