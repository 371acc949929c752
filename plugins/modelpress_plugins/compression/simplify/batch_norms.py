"""Folding a batch norm into the convolution or linear layer before it."""

import numpy as np

from modelpress.api import Array, Builder, Declined, Node, Op, Value, rewrite


@rewrite(pattern=Op("batch_norm", input=Op(("convolution", "linear"))))
def fold_batch_norm(builder: Builder, norm: Node, layer: Node) -> Value | Declined:
    """Fold y = s * (layer(x, w, b) - mean) + beta, s = gamma / sqrt(var + eps), into w and b."""
    if layer.output.sole_user is not norm:
        return Declined("the layer's output is also read unnormalized")
    if layer.op == "linear" and layer.output.rank != 2:
        return Declined("it normalizes another axis than the linear layer's features")
    if any(value.data is None for value in norm.inputs if value is not layer.output):
        return Declined("the statistics are computed from the input")
    scale = _float64(norm["weight"], 1) / np.sqrt(_float64(norm["running_var"], 1) + norm["eps"])
    shift = _float64(norm["bias"], 0) - _float64(norm["running_mean"], 0) * scale
    return _fold(layer, scale, shift, norm["bias"] or norm["running_mean"])


@rewrite(pattern=Op("add", input=Op("mul", input=Op("convolution"))))
def fold_frozen_batch_norm(builder: Builder, add: Node, mul: Node, layer: Node) -> Value | Declined:
    """Detection models spell a batch norm out, as conv(x) * s + t with an s and t per channel."""
    if layer.output.sole_user is not mul or mul.output.sole_user is not add:
        return Declined("an intermediate result has another user")
    per_channel = (layer.output.shape[1], *[1] * (layer.output.rank - 2))
    scale, shift = mul["other"], add["other"]
    shapes = per_channel, (1, *per_channel)
    if any(value.data is None or value.shape not in shapes for value in (scale, shift)):
        return Declined("the factor and the addend are not one constant per channel")
    return _fold(layer, _float64(scale, 1).ravel(), _float64(shift, 0).ravel(), shift)


def _fold(layer: Node, scale: Array, shift: Array, bias_like: Value) -> Value | Declined:
    """The result has weights of its own, so other users of the old ones are not affected."""
    weight, bias = layer["weight"], layer["bias"]
    if weight.data is None or (bias is not None and bias.data is None):
        return Declined("the weights are computed from the input")
    if weight.quantized is not None:
        return Declined("the layer is quantized already")
    if weight.dtype == "float16":
        return Declined("rounding the folded weights to float16 would change the results")
    with np.errstate(all="ignore"):
        exact = _scaled(layer, scale), _float64(bias, 0) * scale + shift
        folded = [array.astype(weight.dtype) for array in exact]
    if not all(np.isfinite(array).all() for array in folded):
        return Declined("the folded weights would not be finite")
    builder, named_after = Builder.at(layer), bias or bias_like
    weight = builder.graph.constant(folded[0], weight.name, weight.parameter)
    bias = builder.graph.constant(folded[1], named_after.name, named_after.parameter)
    return builder.op(layer.op, **{**layer.args, "weight": weight, "bias": bias})


def _float64(value: Value | None, default: float) -> Array:
    return np.asarray(default if value is None else value.data, np.float64)


def _scaled(layer: Node, scale: Array) -> Array:
    """A transposed convolution's weight is [groups * inputs per group, outputs per group, ...]."""
    weight = layer["weight"].data
    if not layer.args.get("transposed"):
        return weight * scale.reshape(-1, *[1] * (weight.ndim - 1))
    grouped = weight.reshape(layer["groups"], -1, *weight.shape[1:])
    factors = scale.reshape(layer["groups"], 1, -1, *[1] * (weight.ndim - 2))
    return (grouped * factors).reshape(weight.shape)
