"""Linear layers, matrix products and attention."""

import math
from typing import Any

import numpy as np

from modelpress_plugins.targets.litert.layouts import broadcast, in_order
from modelpress_plugins.targets.litert.movement import expanded, on_rows, reduced, with_last
from modelpress_plugins.targets.litert.network import MOST_AXES, Network, fixed
from modelpress_plugins.targets.litert.operators import Operand
from modelpress_plugins.targets.litert.rules.activations import softmax
from modelpress_plugins.targets.litert.tensors import Tensor, where


def linear(net: Network, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if weight.operand.data is None or 0 in weight.shape or input.dtype != "float32":
        rows = input.with_rank(max(input.rank, 2))
        result = matmul(net, rows, weight.permute(1, 0))
        result = result if input.rank > 1 else result.squeeze(0)
        return result if bias is None else result + bias
    if bias is not None and (bias.operand.data is None or bias.shape != weight.shape[:1]):
        return linear(net, input, weight) + bias
    x, (outputs, _) = with_last(input, input.rank - 1), fixed(weight.shape, "its weight")
    parameters = weight.arranged(), bias or x.constant(np.zeros(outputs))

    def apply(rows: Operand) -> Operand:
        shape = (*rows.shape[:-1], outputs)
        return net.op("FULLY_CONNECTED", [rows, *parameters], shape, keepNumDims=len(shape) != 2)

    return on_rows(x, apply)


def matmul(net: Network, input: Tensor, other: Tensor) -> Tensor:
    rank = max(input.rank, other.rank)
    if 0 in other.shape[-2:]:  # XNNPACK refuses a sum of no terms.
        rows = expanded(input.constant(0), [*input.sizes()[:-1], 1])
        return rows + expanded(other.constant(0), [*other.sizes()[:-2], 1, other.size(-1)])
    if input.dtype != "float32":
        left, right = input.with_rank(rank).unsqueeze(rank), other.with_rank(rank)
        return reduced("SUM", left * right.unsqueeze(rank - 2), [rank - 1], keepdim=False)
    if other.rank == 2 and other.operand.data is not None:
        return linear(net, input, other.permute(1, 0))
    left, right = input.with_rank(rank), other.with_rank(rank)
    batch = broadcast([left.shape[:-2], right.shape[:-2]])
    if rank > MOST_AXES:
        sizes = fixed(batch, f"a product of over {MOST_AXES} axes")
        left, right = (expanded(x, [*sizes, *x.sizes()[-2:]]) for x in (left, right))
        flat = matmul(net, left.merge_axes(0, rank - 2), right.merge_axes(0, rank - 2))
        return flat.split_axis(0, *sizes)
    order = (*(axis for axis in left.order if axis < rank - 2), rank - 2, rank - 1)
    is_turned = right.order[-1] == rank - 2
    turned = (*order[:-2], rank - 1, rank - 2)
    inputs = [left.arranged(order), right.arranged(turned if is_turned else order)]
    shape = in_order((*batch, left.shape[-2], right.shape[-1]), order)
    return Tensor(net, net.op("BATCH_MATMUL", inputs, shape, adjY=is_turned), order)


def _attention(
    net: Network, query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None, scale: float
) -> Tensor:
    scores = matmul(net, query * scale, key.permute(0, 1, 3, 2))
    if attn_mask is None:
        return matmul(net, softmax(net, scores, 3), value)
    mask = attn_mask.with_rank(4)
    if mask.data is not None and (mask.data.max(-1) > -math.inf).all():
        return matmul(net, softmax(net, scores + mask, 3), value)
    # A row that is wholly masked gives zeros, where softmax alone would give NaN.
    is_open = reduced("REDUCE_MAX", mask, [3]) > -math.inf
    weights = softmax(net, scores + where(is_open, mask, 0), 3)
    return matmul(net, weights, value) * is_open.to("float32")


RULES: dict[str, Any] = {
    "linear": linear,
    "matmul": matmul,
    "scaled_dot_product_attention": _attention,
}
