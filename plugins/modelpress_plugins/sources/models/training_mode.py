"""Finding training behaviour that was recorded into a graph, where `eval()` cannot undo it."""

from collections.abc import Mapping
from typing import Any

import torch

from modelpress.api import InputError, torch_internals


def check_script(module: torch.jit.ScriptModule, origin: str) -> None:
    graph = module.inlined_graph  # Its nodes live only as long as this reference.
    # Branches are not entered, as they may be guarded by `self.training`.
    for node in graph.nodes():
        if node.kind().startswith("aten::") and "bool train" in node.schema():
            names = [item.name for item in torch_internals.parse_schema(node.schema()).arguments]
            values = [
                value.toIValue() if value.node().kind() == "prim::Constant" else value
                for value in node.inputs()
            ]
            _check(node.kind(), dict(zip(names, values, strict=False)), origin)


def check_program(program: torch.export.ExportedProgram, origin: str) -> None:
    for node in program.graph.nodes:
        if schema := torch_internals.schema_of(node.target):
            names = [argument.name for argument in schema.arguments]
            _check(schema.name, dict(zip(names, node.args, strict=False)) | node.kwargs, origin)


def _check(op: str, arguments: Mapping[str, Any], origin: str) -> None:
    if arguments.get("train", arguments.get("training")) is not True:
        return
    drops = arguments.get("p", arguments.get("dropout", 0)) != 0
    if drops or arguments.get("running_mean") is not None:
        raise InputError(
            f"{origin} was captured in training mode ({op} has it fixed on), so it does not "
            "compute what the trained model predicts. Call model.eval() before tracing or "
            "exporting it."
        )
