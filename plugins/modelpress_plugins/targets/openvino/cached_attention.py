"""Marking a decoder's attention in the ONNX file, for `state.py` to give it a cache."""

from modelpress.api import Builder, CachedParts, Node, remove_dead_code
from modelpress_plugins.targets.onnx.emitter import Emitter, Rule, Tensor
from modelpress_plugins.targets.openvino.names import CACHED_ATTENTION

OP, DOMAIN = CACHED_ATTENTION


def mark_cached_attention(parts: CachedParts) -> None:
    """The decoder loses its past inputs and its present outputs."""
    graph = parts.decoder
    for layer in parts.layers:
        node = layer.node
        args = {
            "operands": [node["query"], *layer.new, node["attn_mask"]],
            "scale": float(node["scale"]),
            "sizes": [
                node["query"].shape[1],
                layer.new[0].shape[1],
                *(x.shape[3] for x in layer.new),
            ],
        }
        node.output.replace_uses(Builder.at(node).node(OP, args, [node.output.type]).output)
        graph.inputs = [value for value in graph.inputs if value not in layer.past]
    graph.outputs, graph.output_names = graph.outputs[:1], graph.output_names[:1]
    remove_dead_code(graph)


def _marked(onnx: Emitter, node: Node) -> Tensor:
    attributes = {"scale": node["scale"], "sizes": node["sizes"], "domain": DOMAIN}
    return getattr(onnx, OP)(*node["operands"], **attributes)


RULES: dict[str, Rule] = {OP: _marked}
