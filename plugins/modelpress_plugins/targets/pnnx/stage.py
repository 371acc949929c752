"""The `pnnx` stage."""

from collections.abc import Sequence

from modelpress.api import Context, Graph, InputError, UnsupportedOp, Written, suggest
from modelpress_plugins.targets.pnnx import PnnxOptions
from modelpress_plugins.targets.pnnx.calls import is_known
from modelpress_plugins.targets.pnnx.conversion import as_written, name_of, operator_graph
from modelpress_plugins.targets.pnnx.files import BIN, PARAM, SCRIPT, read_files, write_files
from modelpress_plugins.targets.pnnx.operators import ATTRIBUTE, Malformed, Operator
from modelpress_plugins.targets.pnnx.param import format_operator
from modelpress_plugins.targets.pnnx.script import format_script

_REASONS = {
    "if": "the format has no branches, and which one runs depends on the data",
    "sequence": "this list's length depends on the input",
    "loop": "the format has no loops, and how often this one runs depends on the input",
}


def run(graph: Graph, options: PnnxOptions, context: Context) -> Written:
    _check_classes(graph, options.moduleop)
    if graph.scheme is not None:
        context.warn("pnnx has no int8, so this build has the quantized graph's float weights.")
    operators = operator_graph(graph, options.moduleop)
    _check_expressible(operators)
    folder = context.folder
    bodies = write_files(operators, folder)
    script = format_script(read_files(folder / PARAM, folder / BIN, bodies))
    (folder / SCRIPT).write_bytes(script.encode())
    made = [o for operator in operators if operator.nodes for o in operator.outputs]
    details = {
        "bodies": bodies,
        "values": {operand.name: operand.value.name for operand in made if operand.value},
        "layers": {operator.name: _layer(operator) for operator in operators if operator.nodes},
    }
    return Written("pnnx", details=details)


def _layer(operator: Operator) -> str:
    """The innermost module that all of the operator's nodes ran in."""
    levels = zip(*(node.scope for node in operator.nodes), strict=False)
    shared = [calls[0].path for calls in levels if len(set(calls)) == 1]
    return shared[-1] if shared else operator.nodes[0].layer


def _check_classes(graph: Graph, moduleop: Sequence[str]) -> None:
    classes = sorted({as_written(call.cls) for node in graph.walk() for call in node.scope})
    for name in moduleop:
        if not any(name_of(cls, [name]) for cls in classes):
            choices = classes if "." in name else [cls.rpartition(".")[2] for cls in classes]
            raise InputError(
                f"pnnx's moduleop has '{name}', and the model calls no submodule of that class. "
                + suggest(name, choices)
            )


def _check_expressible(operators: Sequence[Operator]) -> None:
    for operator in operators:
        if operator.body is not None:
            _check_expressible(operator.body)
        elif operator.nodes and operator.type != ATTRIBUTE:
            node = operator.nodes[0]
            if not is_known(operator.type):
                reason = _REASONS.get(node.op, "it has no operator for it")
                raise UnsupportedOp("pnnx", node, reason)
            try:
                format_operator(operator)
            except Malformed as error:
                raise UnsupportedOp("pnnx", node, str(error)) from error
