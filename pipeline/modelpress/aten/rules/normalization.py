"""Batch, instance, group, layer and RMS normalization."""

from typing import Any

import numpy as np

from modelpress.aten.emitting.emitter import Emitter
from modelpress.aten.errors import Inexpressible, NoRule
from modelpress.aten.rules.reduction import reduce
from modelpress.aten.rules.table import rule
from modelpress.ir.graph import Value


def _standardize(g: Emitter, input: Value, dims: list[int], eps: float) -> tuple[Value, ...]:
    mean = reduce(g, "mean", input, dims, True)
    centred = g.sub(input, mean)
    variance = reduce(g, "mean", g.mul(centred, centred), dims, True)
    inverse = g.op("rsqrt", input=g.add(variance, eps))
    return g.mul(centred, inverse), mean, inverse


def _by_own_statistics(g: Emitter, input: Value, dims: list[int], eps: float, affine: Any) -> Value:
    """Standardize over `dims`, then apply each channel's weight and bias."""
    result = _standardize(g, input, dims, eps)[0]
    for op, operand in (("mul", affine["weight"]), ("add", affine["bias"])):
        if operand is not None:
            result = g.binary(op, result, g.reshape(operand, [-1] + [1] * (input.rank - 2)))
    return result


@rule("batch_norm")
def batch_norm(g: Emitter, input: Value, eps: float, training: bool = False, **state: Any) -> Value:
    """`state` has the weight and bias, and the running mean and variance if there are any."""
    if state.get("running_mean") is None or state.get("running_var") is None:
        return _by_own_statistics(g, input, [0, *range(2, input.rank)], eps, state)
    if training:
        raise Inexpressible(
            "this batch norm is in training mode, where it uses each batch's own statistics and "
            "updates its running ones. Put the model in eval mode before saving it"
        )
    state = {name: value and g.cast(value, input.dtype) for name, value in state.items()}
    return g.op("batch_norm", input=input, **state, eps=eps)


@rule("native_batch_norm", "_native_batch_norm_legit")
@rule("_native_batch_norm_legit_functional", "_native_batch_norm_legit_no_training")
def native_batch_norm(g: Emitter, **args: Any) -> tuple[Value, None, None]:
    """The other two results are saved for the backward pass."""
    return batch_norm(g, **args), None, None


@rule("instance_norm")
def instance_norm(
    g: Emitter, input: Value, use_input_stats: bool, eps: float, **state: Any
) -> Value:
    if not use_input_stats:
        return batch_norm(g, input, eps, **state)
    if not isinstance(input.shape[1], int):
        return _by_own_statistics(g, input, list(range(2, input.rank)), eps, state)
    affine = {"weight": state["weight"], "bias": state["bias"]}
    return g.op("group_norm", input=input, num_groups=input.shape[1], **affine, eps=eps)


@rule("native_group_norm")
def native_group_norm(
    g: Emitter, input: Value, N: Any, C: Any, HxW: Any, group: int, eps: float, **affine: Any
) -> tuple[Value, ...]:
    _, mean, inverse = _standardize(g, g.reshape(input, [N, group, -1]), [2], eps)
    result = g.op("group_norm", input=input, num_groups=group, **affine, eps=eps)
    return result, g.squeeze(mean, 2), g.squeeze(inverse, 2)


@rule("layer_norm")
def layer_norm(
    g: Emitter,
    input: Value,
    normalized_shape: list[Any],
    weight: Value | None,
    bias: Value | None,
    eps: float,
) -> Value:
    settings = {"normalized_shape": normalized_shape, "weight": weight, "bias": bias, "eps": eps}
    try:
        return g.op("layer_norm", input=input, **settings)
    except NoRule:
        result = _standardize(g, input, list(range(-len(normalized_shape), 0)), eps)[0]
        result = result if weight is None else g.mul(result, weight)
        return result if bias is None else g.add(result, bias)


@rule("native_layer_norm")
def native_layer_norm(
    g: Emitter, input: Value, normalized_shape: list[Any], eps: float, **affine: Any
) -> tuple[Value, ...]:
    _, mean, inverse = _standardize(g, input, list(range(-len(normalized_shape), 0)), eps)
    return layer_norm(g, input, normalized_shape, **affine, eps=eps), mean, inverse


@rule("rms_norm")
def rms_norm(
    g: Emitter, input: Value, normalized_shape: list[Any], weight: Value | None, eps: float | None
) -> Value:
    wide = g.cast(input, "float32") if input.dtype == "float16" else input
    eps = float(np.finfo(wide.dtype).eps) if eps is None else eps
    dims = list(range(-len(normalized_shape), 0))
    power = reduce(g, "mean", g.binary("pow", wide, 2), dims, True)
    result = g.mul(wide, g.op("rsqrt", input=g.add(power, eps)))
    return g.cast(result if weight is None else g.mul(result, weight), input.dtype)


@rule("_weight_norm")
def weight_norm(emitter: Emitter, v: Value, g: Value, dim: int) -> Value:
    dims = [axis for axis in range(v.rank) if dim == -1 or axis != dim % v.rank]
    squares = emitter.mul(v, v)
    total = reduce(emitter, "sum", squares, dims, True) if dims else squares
    return emitter.mul(v, emitter.div(g, emitter.op("sqrt", input=total)))
