"""Writing a generating model's graphs: the whole, its encoder and its decoder."""

from modelpress.api import CachedParts, Context, Declined, Graph, Node, cached_parts
from modelpress_plugins.targets.onnx.emitter import Emitter, Rule, Tensor
from modelpress_plugins.targets.onnx.generation.attention import (
    fuse_cached_attention,
    fuse_unmasked_attention,
)
from modelpress_plugins.targets.onnx.generation.low_bits import MICROSOFT
from modelpress_plugins.targets.onnx.generation.norms import fuse_rms_norms
from modelpress_plugins.targets.onnx.names import DECODER, ENCODER


def parts_of(graph: Graph, wanted: bool, context: Context) -> CachedParts | None:
    """None if the model does not generate, or if its builds cannot have a cache."""
    if context.task.decoding is None or not wanted:
        return None
    parts = cached_parts(graph, context.task.decoding)
    if isinstance(parts, Declined):
        context.warn(f"it has no cache, as {parts.reason}. Each token runs the whole text again.")
        return None
    context.facts["cached_layers"] = len(parts.layers)
    return parts


def graphs_of(parts: CachedParts) -> dict[str, Graph]:
    """By file name."""
    return {DECODER: parts.decoder} | ({ENCODER: parts.encoder} if parts.encoder else {})


def fuse(parts: CachedParts, context: int) -> None:
    """After this, only `RULES` can write them."""
    fuse_cached_attention(parts, context)
    for graph in graphs_of(parts).values():
        fuse_unmasked_attention(graph)
        fuse_rms_norms(graph)


def _fused(onnx: Emitter, node: Node, outputs: int | None = None) -> list[Tensor]:
    attributes = {name: item for name, item in node.args.items() if name != "operands"}
    count = outputs or len(node.outputs)
    return getattr(onnx, node.op)(*node["operands"], outputs=count, domain=MICROSOFT, **attributes)


RULES: dict[str, Rule] = {
    "GroupQueryAttention": _fused,
    "MultiHeadAttention": _fused,
    "SkipSimplifiedLayerNormalization": lambda onnx, node: _fused(onnx, node, 4)[::3],
}
