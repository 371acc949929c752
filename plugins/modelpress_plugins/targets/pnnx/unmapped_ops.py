"""An op without a rule keeps its torch name, as `aten::` nodes do in the real pnnx's files."""

from typing import Any

from modelpress.api import Node, Value, torch_internals, values_in
from modelpress_plugins.targets.pnnx.allowed_calls import torch_operator
from modelpress_plugins.targets.pnnx.emitter import Emitter, OperatorSpec
from modelpress_plugins.targets.pnnx.functions import dtype_name
from modelpress_plugins.targets.pnnx.operators import Operand


def emit_unmapped(pnnx: Emitter, node: Node) -> list[Operand]:
    """Any node gets an operator. Whether that can be written is the target's question."""
    overload = torch_operator(node.op)
    if overload is None:
        return pnnx.add(node.op, *node.inputs, outputs=len(node.outputs))
    arguments = {
        parameter.name: _argument(pnnx, node[parameter.name], str(parameter.real_type))
        for parameter in torch_internals.schema_of(overload).arguments
        if parameter.name in node.args
    }
    return pnnx.add_spec(OperatorSpec(node.op, arguments, outputs=len(node.outputs)))


def _argument(pnnx: Emitter, item: Any, type: str) -> Any:
    if isinstance(item, str) and "ScalarType" in type:
        return dtype_name(item)
    if isinstance(item, Value) and "Tensor" not in type:
        return pnnx.add("Tensor.item", item)
    if item == []:  # As a parameter it would come back as None.
        return pnnx.expression("[]")
    if isinstance(item, list) and "Tensor" in type and any(values_in(item)):
        parts = [part or pnnx.add("prim::Constant", value=None) for part in item]
        return pnnx.add("prim::ListConstruct", *parts)
    return item
