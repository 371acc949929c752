"""The oldest ONNX Runtime from which on every release runs a file rightly."""

from collections.abc import Iterator
from importlib import metadata

import onnx_ir as ir
from packaging.version import Version

from modelpress.api import OldestRuntime

OLDEST_CHECKED = "1.15"
BY_OPSET = {19: "1.16", 20: "1.17", 21: "1.18", 22: "1.21", 23: "1.24", 24: "1.24", 25: "1.24"}
"""1.15 opens opset 19, and 1.23 opset 23, but they lack kernels that our files use."""


def oldest_runtime(*models: ir.Model) -> OldestRuntime:
    needs = (need for model in models for need in _needs(model))
    version, because = max(needs, key=lambda need: Version(need[0]))
    return OldestRuntime(package="onnxruntime", version=version, because=because)


def _needs(model: ir.Model) -> Iterator[tuple[str, str]]:
    opset = model.opset_imports[""]
    yield BY_OPSET.get(opset, OLDEST_CHECKED), f"opset {opset}"
    for node in model.graph.all_nodes():
        operands = [value for value in node.inputs if value is not None]
        if node.domain:  # A fused op, or a plugin's. Only the release that opened it is known to.
            yield metadata.version("onnxruntime"), f"{node.domain}.{node.op_type}"
        if any(value.dtype in (ir.DataType.INT4, ir.DataType.UINT4) for value in operands):
            yield "1.19", "4-bit integers"
        if node.op_type == "AveragePool" and opset >= 19 and _pads_unevenly(node):
            yield "1.25", "an average pool with uneven padding"
        if node.op_type in ("AveragePool", "MaxPool") and _is_padded(operands[0]):
            yield "1.32", "a pad before a pool, which older releases merge wrongly"


def _pads_unevenly(pool: ir.Node) -> bool:
    pads = list(pool.attributes.get_ints("pads") or ())
    return pads[: len(pads) // 2] != pads[len(pads) // 2 :]


def _is_padded(value: ir.Value) -> bool:
    node = value.producer()
    if node is None or node.op_type != "Pad":
        return False
    return node.attributes.get_string("mode", "constant") == "constant"
