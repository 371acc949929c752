"""Folding a batch norm into the convolution or linear layer before it."""

import numpy as np

from modelpress.api import Array, Builder, Declined, Node, Op, Value, rewrite


@rewrite(pattern=Op("batch_norm", input=Op(("convolution", "linear"))))
def fold_batch_norm(builder: Builder, norm: Node, layer: Node) -> Value | Declined:
    """Fold y = s * (layer(x, w, b) - mean) + beta, s = gamma / sqrt(var + eps), into w and b.

    The result has weights of its own, so other users of w and b are not affected.
    """
    if layer.output.sole_user is not norm:
        return Declined("the layer's output is also read unnormalized")
    if layer.op == "linear" and layer.output.rank != 2:
        return Declined("it normalizes another axis than the linear layer's features")
    weight, bias = layer["weight"], layer["bias"]
    if any(value.data is None for value in [weight, bias or weight, *norm.inputs[1:]]):
        return Declined("the weights or statistics are computed from the input")
    if weight.quantized is not None:
        return Declined("the layer is quantized already")
    scale = _wide(norm["weight"], 1) / np.sqrt(_wide(norm["running_var"], 1) + norm["eps"])
    shift = (_wide(bias, 0) - _wide(norm["running_mean"], 0)) * scale + _wide(norm["bias"], 0)
    with np.errstate(all="ignore"):
        folded = [array.astype(weight.dtype) for array in (_scaled(layer, scale), shift)]
    if not all(np.isfinite(array).all() for array in folded):
        return Declined("the folded weights would not be finite")
    graph, named = builder.graph, bias or norm["bias"] or norm["running_mean"]
    weights = {
        "weight": graph.constant(folded[0], weight.name, weight.parameter),
        "bias": graph.constant(folded[1], named.name, named.parameter),
    }
    return Builder.at(layer).op(layer.op, **{**layer.args, **weights})


def _wide(value: Value | None, default: float) -> Array:
    return np.asarray(default if value is None else value.data, np.float64)


def _scaled(layer: Node, scale: Array) -> Array:
    """A transposed convolution's weight is [groups * inputs per group, outputs per group, ...]."""
    weight = layer["weight"].data
    if not layer.args.get("transposed"):
        return weight * scale.reshape(-1, *[1] * (weight.ndim - 1))
    grouped = weight.reshape(layer["groups"], -1, *weight.shape[1:])
    factors = scale.reshape(layer["groups"], 1, -1, *[1] * (weight.ndim - 2))
    return (grouped * factors).reshape(weight.shape)
