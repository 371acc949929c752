"""Scaled dot-product attention, and the fused kernels of torch's own transformer layers."""

import math
from typing import Any

from modelpress.aten.emitting.emitter import Emitter
from modelpress.aten.emitting.scalars import Scalar, compute
from modelpress.aten.errors import random_op
from modelpress.aten.rules.normalization import layer_norm
from modelpress.aten.rules.products import linear, matmul
from modelpress.aten.rules.reduction import reduce
from modelpress.aten.rules.shape import (
    broadcast_sizes,
    flatten,
    repeat_interleave,
    transpose,
    unflatten,
)
from modelpress.aten.rules.table import rule
from modelpress.ir.graph import Value

_PADDING_MASK = 1


@rule("scaled_dot_product_attention")
def attention(
    g: Emitter,
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: Any = None,
    enable_gqa: bool = False,
) -> Value:
    if dropout_p:
        raise random_op("attention with dropout")
    if enable_gqa:
        key, value = (_share_heads(g, item, g.size(query, -3)) for item in (key, value))
    mask = _additive_mask(g, attn_mask, query, key, is_causal)
    if scale is None:
        scale = 1 / compute("sqrt", g.size(query, -1))
    if isinstance(scale, Scalar):
        query, scale = g.mul(query, scale), 1.0
    operands = {"query": query, "key": key, "value": value, "attn_mask": mask}
    rank = max(query.rank, key.rank, value.rank)
    leading = []
    if rank > 4:
        corners = [g.slice(g.slice(item, -1, 0, 1), -2, 0, 1) for item in (query, key, value)]
        leading = broadcast_sizes(g, corners)[:-3]
    operands = {name: item and _rank_four(g, item, leading) for name, item in operands.items()}
    result = g.op("scaled_dot_product_attention", **operands, scale=float(scale))
    return unflatten(g, result, 0, leading) if leading else g.with_rank(result, rank)


def _share_heads(g: Emitter, value: Value, heads: Any) -> Value:
    times = heads // g.size(value, -3)
    return value if times == 1 else repeat_interleave(g, value, times, -3, None)


def _additive_mask(
    g: Emitter, mask: Value | None, query: Value, key: Value, is_causal: bool
) -> Value | None:
    if mask is not None and mask.dtype == "bool":
        mask = g.where(mask, g.tensor(0, query.dtype), -math.inf)
    if is_causal:
        rows, columns = (g.arange(0, g.size(item, -2)) for item in (query, key))
        past = g.binary("le", columns, g.unsqueeze(rows, 1))
        mask = g.where(past, mask or g.tensor(0, query.dtype), -math.inf)
    return mask and g.cast(mask, query.dtype)


def _rank_four(g: Emitter, value: Value, leading: list[Any]) -> Value:
    if not leading or value.rank < 4:
        return g.with_rank(value, 4)
    return flatten(g, g.expand(value, leading + g.sizes(value)[-3:]), 0, len(leading) - 1)


@rule("_native_multi_head_attention")
def multi_head_attention(
    g: Emitter,
    query: Value,
    key: Value,
    value: Value,
    embed_dim: int,
    num_head: int,
    qkv_weight: Value,
    qkv_bias: Value,
    proj_weight: Value,
    proj_bias: Value,
    mask: Value | None,
    mask_type: int | None,
    need_weights: bool = False,
    average_attn_weights: bool = False,
) -> tuple[Value, Value | None]:
    weights, biases = (
        g.ops("split", input=packed, sizes=[embed_dim] * 3, dim=0)
        for packed in (qkv_weight, qkv_bias)
    )
    query, key, value = (
        transpose(g, unflatten(g, linear(g, *operands), 2, [num_head, -1]), 1, 2)
        for operands in zip((query, key, value), weights, biases, strict=True)
    )
    if mask is not None:
        if mask.rank == 2 and mask_type == _PADDING_MASK:
            mask = g.unsqueeze(g.unsqueeze(mask, 1), 1)
        # The kernel masks every place that is not zero, even in a float mask.
        mask = g.where(mask, -math.inf, g.tensor(0, query.dtype))
    shares = None
    if need_weights:
        scores = matmul(g, g.mul(query, (embed_dim // num_head) ** -0.5), transpose(g, key, 2, 3))
        shares = g.op("softmax", input=scores if mask is None else g.add(scores, mask), dim=3)
        mixed = matmul(g, shares, value)
        shares = reduce(g, "mean", shares, 1) if average_attn_weights else shares
    else:
        mixed = attention(g, query, key, value, mask)
    return linear(g, flatten(g, transpose(g, mixed, 1, 2), 2, 3), proj_weight, proj_bias), shares


@rule("_transformer_encoder_layer_fwd")
def encoder_layer(
    g: Emitter, src: Value, use_gelu: bool, norm_first: bool, eps: float, **rest: Any
) -> Value:
    """`rest` has the weights of the norms and linear layers, and the attention's arguments."""

    def weight_and_bias(layer: str, number: int) -> tuple[Value, Value]:
        return rest.pop(f"{layer}_weight_{number}"), rest.pop(f"{layer}_bias_{number}")

    norms = weight_and_bias("norm", 1), weight_and_bias("norm", 2)
    widen, narrow = weight_and_bias("ffn", 1), weight_and_bias("ffn", 2)
    rest["num_head"] = rest.pop("num_heads")

    def attend(x: Value) -> Value:
        return multi_head_attention(g, x, x, x, **rest)[0]

    def feed_forward(x: Value) -> Value:
        x = linear(g, x, *widen)
        x = g.op("gelu", input=x, approximate="none") if use_gelu else g.op("relu", input=x)
        return linear(g, x, *narrow)

    for block, norm in zip((attend, feed_forward), norms, strict=True):
        if norm_first:
            src = g.add(src, block(layer_norm(g, src, [rest["embed_dim"]], *norm, eps)))
        else:
            src = layer_norm(g, g.add(src, block(src)), [rest["embed_dim"]], *norm, eps)
    return src
