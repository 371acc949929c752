"""Attention: softmax(scale * q @ kᵀ + mask) @ v."""

from modelpress.api import Builder, Declined, Node, Op, Value, rewrite
from modelpress_plugins.importers.onnx.recovery.matching import (
    made_by,
    number_in,
    only_made_by,
    unscaled,
)


def _softmax_behind(weights: Value) -> Node | None:
    """Exporters turn the NaN of a fully masked row into zeros, as the canonical op does itself."""
    if (guard := only_made_by(weights, "where")) is None:
        return only_made_by(weights, "softmax")
    test, shares = only_made_by(guard["condition"], "isnan"), guard["other"]
    is_guard = test and test["input"] is shares and number_in(guard["input"], shares.rank) == 0
    return made_by(shares, "softmax") if is_guard and len(shares.users) == 2 else None


def _scores_and_mask(value: Value) -> tuple[float, Node, Value | None] | None:
    total = only_made_by(value, "add")
    pairs = [total.inputs, total.inputs[::-1]] if total else [(value, None)]
    for scaled, mask in pairs:
        scale, scores = unscaled(scaled)
        if product := only_made_by(scores, "matmul"):
            return scale, product, mask
    return None


@rewrite(pattern=Op("matmul"))
def attention(builder: Builder, mix: Node) -> Value | Declined | None:
    softmax = _softmax_behind(mix["input"])
    if softmax is None or softmax["dim"] != 3 or not (found := _scores_and_mask(softmax["input"])):
        return None
    scale, product, mask = found
    (first, query), (second, turned) = unscaled(product["input"]), unscaled(product["other"])
    if any(value.rank != 4 for value in (query, turned, mix["other"], softmax.output)):
        return Declined("it has no axes for both the batch and the heads")
    sizes = zip(product.output.shape, softmax.output.shape, strict=True)
    if any(own == 1 and masked != 1 for own, masked in sizes):
        return Declined("the mask is larger than the scores")
    key = builder.op("permute", input=turned, dims=[0, 1, 3, 2])
    operands = {"query": query, "key": key, "value": mix["other"], "attn_mask": mask}
    return builder.op("scaled_dot_product_attention", **operands, scale=scale * first * second)
