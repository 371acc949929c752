"""Fusing a clipping activation into the operator before it."""

from collections.abc import Sequence

from modelpress_plugins.targets.litert.operators import Operand, Operator, sole_readers

_ACTIVATIONS = ("RELU", "RELU6", "RELU_N1_TO_1")
_TAKE_ONE = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "ADD", "SUB", "MUL")


def fuse_activations(operators: Sequence[Operator], outputs: Sequence[Operand]) -> list[Operator]:
    readers, fused = sole_readers(operators, outputs), set()
    for operator in operators:
        reader = readers.get(operator.output)
        if operator.code in _TAKE_ONE and reader and reader.code in _ACTIVATIONS:
            operator.options = operator.options | {"fusedActivationFunction": reader.code}
            operator.outputs = reader.outputs
            fused.add(reader)
    return [operator for operator in operators if operator not in fused]
