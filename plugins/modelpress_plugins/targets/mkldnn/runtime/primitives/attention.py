"""Attention as two products and a softmax. torch's calls MKL, which is slow on AMD's CPUs."""

import math
from functools import partial

import torch
from torch import Tensor

from modelpress_plugins.targets.mkldnn.runtime.kernel_spec import Kernel
from modelpress_plugins.targets.mkldnn.runtime.primitives.descriptions import (
    Attributes,
    PrimitiveCall,
    PrimitiveDescriptor,
    Spec,
    WiredOp,
)
from modelpress_plugins.targets.mkldnn.runtime.primitives.library import Dnnl, Refused
from modelpress_plugins.targets.mkldnn.runtime.primitives.segment import Segment

FEWEST_SCORES, MOST_SCORES = 1 << 14, 1 << 21
"""Of one sample. Fewer do not repay compiling, and torch never holds more in memory at once."""

_BY_TOKEN = (0, 2, 1, 3)


class Attention:
    """`otherwise` is torch's kernel, which takes what this one does not."""

    def __init__(self, scale: float, otherwise: Kernel) -> None:
        self._otherwise, step = otherwise, partial(attention, scale=scale)
        self._segments = {n: Segment([WiredOp(step, range(n))], [n]) for n in (3, 4)}

    def __call__(self, **named: Tensor) -> Tensor:
        query, key, value = (named[name] for name in ("query", "key", "value"))
        operands, scores = [query, key, value], query.shape[1] * query.shape[2] * key.shape[2]
        fits = query.shape[:2] == key.shape[:2] == value.shape[:2] and len(query) > 0
        if not (fits and FEWEST_SCORES <= scores <= MOST_SCORES):
            return self._otherwise(**named)
        if (mask := named.get("attn_mask")) is not None:
            operands.append(mask[(None,) * (4 - mask.ndim)])
        segment, step, parts = self._segments[len(operands)], MOST_SCORES // scores, []
        for start in range(0, len(query), step):
            results = segment(*(x if len(x) == 1 else x[start : start + step] for x in operands))
            # A row that is masked whole gives NaN here, and zeros in torch.
            if results is None or results[0].sum().isnan():
                return self._otherwise(**named)
            parts.append(results[0].permute(_BY_TOKEN))
        return (parts[0] if len(parts) == 1 else torch.cat(parts)).permute(_BY_TOKEN)


def attention(query: Spec, key: Spec, value: Spec, *mask: Spec, scale: float) -> list[WiredOp]:
    """It is right only for a mask that `hides_no_row`."""
    if query.dtype != torch.float32:
        raise Refused("attention is not in float32")
    count = 3 + len(mask)
    return [
        WiredOp(partial(_scores, scale=scale), [0, 1, *range(3, count)]),
        WiredOp(_softmax, [count]),
        WiredOp(_weighted_sum, [count + 1, 2]),
    ]


def hides_no_row(mask: Tensor) -> bool:
    return math.isfinite(mask.amax(-1).mul_(0).sum())


def _usual(heads: Spec) -> Spec:
    """One of the two layouts that oneDNN's fast products take."""
    by_token = Spec.dense(heads.shape, heads.dtype, _BY_TOKEN)
    return by_token if heads.same_layout(by_token) else Spec.plain(heads.shape, heads.dtype)


def _scores(query: Spec, key: Spec, mask: Spec | None = None, *, scale: float) -> PrimitiveCall:
    query, key, attributes = _usual(query), _usual(key), Attributes()
    operands: dict[int, Spec] = {Dnnl.ARG_SRC: query, Dnnl.ARG_WEIGHTS: key}
    attributes.eltwise(Dnnl.eltwise_linear, scale, 0.0)
    if mask is not None:
        mask = Spec.plain(mask.shape, mask.dtype)
        operands[attributes.binary(Dnnl.binary_add, mask.layout())] = mask
    shape, strides = ((*x[:2], x[3], x[2]) for x in (key.shape, key.strides))
    result = Spec.plain([*query.shape[:3], key.shape[2]], query.dtype)
    layouts = query.layout(), Spec(shape, strides, key.dtype).layout(), None, result.layout()
    return PrimitiveCall(
        PrimitiveDescriptor("matmul", *layouts, attributes=attributes), operands, result
    )


def _softmax(scores: Spec) -> PrimitiveCall:
    args = Dnnl.forward_inference, Dnnl.softmax_accurate, scores.layout(), scores.layout(), 3
    description = PrimitiveDescriptor("softmax_forward", *args)
    return PrimitiveCall(description, {Dnnl.ARG_SRC: scores}, scores)


def _weighted_sum(weights: Spec, value: Spec) -> PrimitiveCall:
    value = _usual(value)
    result = Spec.dense([*weights.shape[:3], value.shape[3]], value.dtype, _BY_TOKEN)
    layouts = weights.layout(), value.layout(), None, result.layout()
    operands: dict[int, Spec] = {Dnnl.ARG_SRC: weights, Dnnl.ARG_WEIGHTS: value}
    return PrimitiveCall(PrimitiveDescriptor("matmul", *layouts), operands, result)
