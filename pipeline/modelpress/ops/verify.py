"""Checking each node of a graph against its op's trait."""

from collections.abc import Sequence

from modelpress.errors import describe
from modelpress.ir.graph import Graph, Node, Value
from modelpress.ir.types import TensorType
from modelpress.ir.verify import InvalidGraph, verify_structure
from modelpress.ops.arguments import check_arguments
from modelpress.ops.dims import may_equal, require
from modelpress.ops.registry import traits

_CONTROL_ARGUMENTS = {
    "if": {"condition": "size"},
    "loop": {"count": "size?", "condition": "size?", "carried": "tensors"},
}


def verify(graph: Graph) -> None:
    """Raise `InvalidGraph` unless the structure is valid and each node agrees with its trait.

    An op without a trait, such as one of a target's own, is not checked. Nor are the types of one
    without `infer`: running its kernel after every pass would be slow.
    """
    verify_structure(graph)
    for node in graph.walk():
        try:
            if node.op in _CONTROL_ARGUMENTS:
                _check_control_flow(node)
            else:
                _check_op(node, nested=node.block is not graph)
        except Exception as error:
            problem = error if type(error) is ValueError else describe(error)
            raise InvalidGraph(f"{node.op} (layer '{node.layer}') is invalid: {problem}") from error


def _check_op(node: Node, nested: bool) -> None:
    if (trait := traits().get(node.op)) is None:
        return
    if trait.arguments is not None:
        check_arguments(trait.arguments, node.args)
    if trait.infer is None:
        return
    try:
        inferred = trait.infer(**node.args)
    except ValueError:
        # Folded constants can show that a branch would fail, though no input takes it. And
        # where a torch operator's rule refuses, importers take the types of the captured run.
        if nested or "::" in node.op:
            return
        raise
    _check_outputs(node, [inferred] if isinstance(inferred, TensorType) else inferred, "it gives")


def _check_control_flow(node: Node) -> None:
    check_arguments(_CONTROL_ARGUMENTS[node.op], node.args)
    count = 2 if node.op == "if" else 1
    require(len(node.blocks) == count, f"it has {len(node.blocks)} blocks instead of {count}")
    first, last = node.blocks[0], node.blocks[-1]
    sources: dict[str, Sequence[Value]]
    if node.op == "if":
        sources = {"its first branch gives": first.outputs, "its second branch gives": last.outputs}
    else:
        sources = {
            "it starts from": node["carried"],
            "its body takes": first.inputs[1:],
            "its body gives": first.outputs[1:],
        }
    for source, values in sources.items():
        _check_outputs(node, [value.type for value in values], source)


def _check_outputs(node: Node, types: Sequence[TensorType], source: str) -> None:
    stated = [value.type for value in node.outputs]
    if len(stated) != len(types) or not all(map(_agree, stated, types)):
        found, wanted = (", ".join(map(str, side)) or "nothing" for side in (stated, types))
        raise ValueError(f"its outputs are typed {found}, and {source} {wanted}")


def _agree(first: TensorType, second: TensorType) -> bool:
    """They need not be equal: a pass may know more of a size than a type rule does."""
    same_kind = (first.dtype, first.sequence) == (second.dtype, second.sequence)
    return same_kind and may_equal(first.shape, second.shape)
