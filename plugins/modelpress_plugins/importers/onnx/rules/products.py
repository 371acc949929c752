"""Matrix products and attention."""

from typing import Any

import onnx_ir as ir

from modelpress_plugins.importers.onnx.emitter import Emitter, Tensor
from modelpress_plugins.importers.onnx.rules.table import rule

rule("MatMul")(lambda g, a, b: a.matmul(b))
rule("Einsum")(lambda g, *xs, equation: g.op("einsum", equation, list(xs)).to(xs[0].dtype))


@rule("Gemm")
def gemm(
    g: Emitter,
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    a = a.transpose(-1, -2) if transA and a.rank > 1 else a
    c = c if c is None or beta == 1 else c * beta if beta else None
    if transB and alpha == 1 and a.is_float:
        return a.linear(b, c)
    product = a.matmul(b.t() if transB else b)
    product = product if alpha == 1 else product * alpha
    return (product if c is None else product + c).to(a.dtype)


@rule("Attention")
def attention(
    g: Emitter,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    *cache: Any,
    is_causal: int = 0,
    scale: float | None = None,
    node: ir.Node,
    **others: Any,
) -> Any:
    """ONNX's definition has the rest: a cache, joined heads, capped scores, a shorter mask."""
    settings = {name for name, given in others.items() if given} - {"q_num_heads", "kv_num_heads"}
    is_plain = not cache and not settings and not any(out.name for out in node.outputs[1:])
    if not is_plain or q.rank != 4 or (mask is not None and mask.shape[-1] != k.shape[2]):
        return NotImplemented
    options = {"is_causal": bool(is_causal), "scale": scale, "enable_gqa": q.shape[1] != k.shape[1]}
    return q.scaled_dot_product_attention(k, v, mask, **options)
