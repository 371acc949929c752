"""Linear layers, matrix products and attention."""

import math
from typing import Any

from modelpress_plugins.targets.ncnn import int8
from modelpress_plugins.targets.ncnn.elementwise import clip, is_infinite, unary
from modelpress_plugins.targets.ncnn.linear_algebra import dense, matmul, reduce, softmax
from modelpress_plugins.targets.ncnn.network import Network, Tensor
from modelpress_plugins.targets.ncnn.sizes import Inexpressible

_SMALLEST_RANGE = 1e-20


def _linear(net: Network, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    out_features, in_features = weight.shape
    is_constant = bias is not None and bias.data is not None and bias.shape == (out_features,)
    biases = [bias.array] if bias and is_constant and weight.data is not None else []
    if int8.rounds_rows(net.node):
        result = int8.gemm(net, biases)
    elif x := int8.unrounded_input(net):
        rows = [size for size in [math.prod(x.shape[:-1])] if size != 1]
        params = {0: out_features, 1: len(biases), 2: out_features * in_features}
        inputs = [x.view((*rows, in_features))]
        result = int8.layer(net, "InnerProduct", inputs, (*rows, out_features), params, biases)
    elif weight.data is not None:
        result = dense(input, weight.data, *biases)
    else:
        result = matmul(input.reshape(-1, in_features), weight, transposed=True)
    result = result.reshape(*input.shape[:-1], out_features)
    return result + bias if bias and not biases else result


def _round_rows(
    net: Network, input: Tensor, bits: int, symmetric: bool, group_size: int | None
) -> Tensor:
    """An int8 Gemm rounds its own input, which leaves these layers unused."""
    widths = [node["weight"].shape[1] for node in net.node.output.users if node.op == "linear"]
    if not symmetric or group_size not in (input.shape[-1], *widths):
        raise Inexpressible("it finds ranges at run time only for symmetric grids of whole rows")
    peak = clip(reduce("amax", unary("abs", input), [input.rank - 1]), _SMALLEST_RANGE)
    step = peak * (1 / (2 ** (bits - 1) - 1))
    return unary("round", input / step) * step


def _attention(
    net: Network, query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None, scale: float
) -> Tensor:
    scores = matmul(query * scale, key, transposed=True)
    if attn_mask is None:
        return matmul(softmax(scores, 3), value)
    attn_mask = attn_mask if attn_mask.rank else attn_mask.reshape(1)
    result = matmul(softmax(scores + clip(attn_mask), 3), value)
    is_open = 1 - reduce("amin", is_infinite(attn_mask), [attn_mask.rank - 1])
    return result if is_open.data is not None and is_open.data.all() else result * is_open


RULES: dict[str, Any] = {
    "linear": _linear,
    "fake_quantize_dynamic": _round_rows,
    "matmul": lambda net, input, other: matmul(input, other),
    "scaled_dot_product_attention": _attention,
}
