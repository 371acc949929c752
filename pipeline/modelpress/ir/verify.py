"""What makes a graph's structure valid. It needs no traits, so a graph opens without torch."""

from modelpress.errors import StageError
from modelpress.ir.graph import Block, Graph, Value
from modelpress.ir.types import DTYPES, TensorType


class InvalidGraph(StageError):
    """A graph is malformed, or one of its nodes contradicts its op's trait."""


def verify_structure(graph: Graph) -> None:
    """Raise `InvalidGraph` unless every value is typed, uniquely named and made before its use."""
    if not len(graph.outputs) == len(graph.output_names) == len(set(graph.output_names)):
        raise InvalidGraph(f"{len(graph.outputs)} outputs have the names {graph.output_names}")
    names: set[str] = set()
    constants = graph.constants()
    for constant in constants:
        _define(constant, names)
        _verify_constant(constant)
    _verify_block(graph, set(constants), names)


def _define(value: Value, names: set[str]) -> None:
    if value.name in names:
        raise InvalidGraph(f"two values are named '{value.name}'")
    if value.dtype not in DTYPES:
        raise InvalidGraph(f"'{value.name}' has the unsupported dtype {value.dtype}")
    names.add(value.name)


def _verify_constant(value: Value) -> None:
    assert value.data is not None
    if TensorType.of(value.data) != value.type:
        raise InvalidGraph(f"the constant {value!r} holds {TensorType.of(value.data)}")
    if value.quantized is not None and value.quantized.integers.shape != value.shape:
        raise InvalidGraph(f"the integer weights of {value!r} have another shape")


def _verify_block(block: Block, outer: set[Value], names: set[str]) -> None:
    visible = outer | set(block.inputs)
    for value in block.inputs:
        _define(value, names)
    for node in block.nodes:
        for value in node.inputs:
            if value not in visible:
                raise InvalidGraph(
                    f"{node.op} (layer '{node.layer}') reads '{value.name}' before it is made"
                )
        for nested in node.blocks:
            _verify_block(nested, visible, names)
        for value in node.outputs:
            if value.producer is not node or value.data is not None:
                raise InvalidGraph(f"'{value.name}' does not belong to the {node.op} that makes it")
            _define(value, names)
            visible.add(value)
    for value in block.outputs:
        if value not in visible:
            raise InvalidGraph(f"a block returns '{value.name}', which nothing makes")
