"""The definitions that ONNX gives of some ops, in terms of simpler ones."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
import onnx_ir as ir

from modelpress_plugins.importers.onnx.dtypes import ELEMENT_TYPES
from modelpress_plugins.importers.onnx.emitter import Tensor, is_known


def definition_of(
    node: ir.Node, opset: int, inputs: Sequence[Any], attributes: Mapping[str, ir.Attr]
) -> tuple[ir.Function, dict[str, ir.Attr]] | None:
    """The function, and the node's attributes together with the defaults of the others."""
    if not onnx.defs.has(node.op_type, opset, node.domain):
        return None
    schema: Any = onnx.defs.get_schema(node.op_type, opset, node.domain)
    if schema.has_context_dependent_function:
        version = _nearest(schema.context_dependent_function_opset_versions, opset)
        types = [_type_of(item).SerializeToString() for item in inputs]
        call = _serialized(node, inputs, attributes)
        body = schema.get_context_dependent_function_with_opset_version(version, call, types)
    elif schema.has_function:
        body = schema.get_function_with_opset_version(
            _nearest(schema.function_opset_versions, opset)
        )
    else:
        return None
    if not body:
        return None
    defaults = {
        name: ir.serde.deserialize_attribute(declared.default_value)
        for name, declared in schema.attributes.items()
        if declared.default_value.type
    }
    proto = onnx.FunctionProto.FromString(body)
    made = {name for inner in proto.node for name in inner.output}
    for place, name in enumerate(proto.output):
        if name not in made:  # An optional output that the node does not ask for.
            proto.output[place] = proto.output[0]
    return ir.serde.deserialize_function(proto), defaults | dict(attributes)


def _nearest(versions: Sequence[int], opset: int) -> int:
    """All say the same, each with the ops of its own opset."""
    return max((version for version in versions if version <= opset), default=min(versions))


def _type_of(item: Any) -> onnx.TypeProto:
    if not isinstance(item, Tensor):
        return onnx.TypeProto()
    shape = [size if is_known(size) else None for size in item.shape]
    return onnx.helper.make_tensor_type_proto(ELEMENT_TYPES[item.dtype], shape)


def _serialized(node: ir.Node, inputs: Sequence[Any], attributes: Mapping[str, ir.Attr]) -> bytes:
    given = ["" if item is None else f"input_{place}" for place, item in enumerate(inputs)]
    proto = onnx.helper.make_node(node.op_type, given, [out.name or "" for out in node.outputs])
    for name, attribute in attributes.items():
        proto.attribute.append(ir.serde.serialize_attribute(attribute))
        proto.attribute[-1].name = name
    return proto.SerializeToString()
