"""From a graph to a checked ONNX file."""

import re
from collections.abc import Mapping
from pathlib import Path

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from modelpress.api import Graph, Node, StageError, UnsupportedOp, lowering_rules
from modelpress_plugins.targets.onnx.emitter import Emitter, Rule
from modelpress_plugins.targets.onnx.fallback import fallback
from modelpress_plugins.targets.onnx.rules import RULES
from modelpress_plugins.targets.onnx.shared_weights import SharedWeights

EMBEDDED_LIMIT = 2**31 - 2**26
"""Bytes of weights that fit in the file: protobuf stops at 2 GiB, and the nodes need room too."""
_SOURCE_LINES = re.compile(r"(Exception from|Check 'false' failed at) \S+:\d+:")


def write_onnx(
    graph: Graph,
    path: Path,
    target: str,
    opset: int,
    overrides: Mapping[str, Rule] | None = None,
    metadata: Mapping[str, str] | None = None,
    shared: SharedWeights | None = None,
) -> tuple[ir.Model, dict[str, Node]]:
    """Write the file. Return it, and the graph's node for the name of each of its nodes."""
    rules = {**RULES, **(overrides or {}), **lowering_rules("onnx"), **lowering_rules(target)}
    emitter = Emitter(target, opset, rules, fallback)
    model = emitter.model(graph)
    RemoveUnusedNodesPass()(model)
    model.metadata_props.update(metadata or {})
    weights = [
        value.const_value for block in model.graphs() for value in block.initializers.values()
    ]
    large = sum(weight.nbytes for weight in weights if weight is not None) > EMBEDDED_LIMIT
    if shared:
        shared.take_from(model)
    ir.save(model, path, external_data=f"{path.name}.data" if large and not shared else None)
    try:
        onnx.checker.check_model(path, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise blame(target, emitter.origins, "ONNX's checker", str(error)) from error
    return model, emitter.origins


def blame(target: str, origins: Mapping[str, Node], tool: str, message: str) -> StageError:
    """Turn a tool's complaint about the file into one about the layer that it mentions."""
    summary = _summary(message)
    # The longest, because the name `a/Add#1` is also a part of `a/Add#12`.
    if mentioned := sorted((name for name in origins if name in message), key=len):
        return UnsupportedOp(target, origins[mentioned[-1]], f"{tool} refuses it ({summary})")
    return StageError(f"{tool} refuses the model ({summary}). Try the mkldnn target.")


def _summary(message: str) -> str:
    """A long one loses its middle: tools name the node first, and give their reason last."""
    text = " ".join(_SOURCE_LINES.sub("", message).split())
    return text if len(text) <= 500 else f"{text[:200]} ... {text[-300:]}"
