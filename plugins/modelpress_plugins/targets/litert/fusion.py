"""Fusing an added number, and a clipping activation, into the operator before them."""

from collections.abc import Sequence

from modelpress_plugins.targets.litert.operators import Operand, Operator, sole_readers

_ACTIVATIONS = ("RELU", "RELU6", "RELU_N1_TO_1")
_HAVE_BIAS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
_TAKE_ACTIVATION = (*_HAVE_BIAS, "ADD", "SUB", "MUL")


def fuse(operators: Sequence[Operator], outputs: Sequence[Operand]) -> list[Operator]:
    readers, fused = sole_readers(operators, outputs), set()
    for operator in operators:
        if operator in fused:
            continue
        reader = readers.get(operator.output)
        if reader and (bias := _shifted_bias(operator, reader)):
            operator.inputs[2], operator.outputs = bias, reader.outputs
            fused.add(reader)
            reader = readers.get(operator.output)
        if reader and reader.code in _ACTIVATIONS and operator.code in _TAKE_ACTIVATION:
            operator.options = operator.options | {"fusedActivationFunction": reader.code}
            operator.outputs = reader.outputs
            fused.add(reader)
    return [operator for operator in operators if operator not in fused]


def _shifted_bias(layer: Operator, reader: Operator) -> Operand | None:
    """layer(x, w, b) + c = layer(x, w, b + c), as at the start of a hard sigmoid."""
    if layer.code not in _HAVE_BIAS or reader.code != "ADD":
        return None
    bias, shift = layer.inputs[2], reader.inputs[1]
    if bias.data is None or shift.data is None or shift.shape:
        return None
    return Operand(bias.name, bias.dtype, bias.shape, bias.data + shift.data)
