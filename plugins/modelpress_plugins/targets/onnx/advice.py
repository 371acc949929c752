"""Whether to offer this target for a graph that another one refuses."""

from modelpress.api import Graph, StageError, UnsupportedOp, lowering_rules
from modelpress_plugins.targets.onnx import OnnxOptions
from modelpress_plugins.targets.onnx.emitter import Emitter
from modelpress_plugins.targets.onnx.fallback import fallback
from modelpress_plugins.targets.onnx.rules import RULES


class _Trial(Emitter):
    def refuse(self, reason: str, way_out: str | None = None) -> UnsupportedOp:
        return super().refuse(reason, way_out or "This needs no advice of its own.")


def can_build(graph: Graph) -> bool:
    """Every canonical op has a rule. For any other, the way to know is to write the graph."""
    if not any("::" in node.op for node in graph.walk()):
        return True
    try:
        _Trial("onnx", OnnxOptions().opset, RULES | lowering_rules("onnx"), fallback).model(graph)
    except StageError:
        return False
    return True
