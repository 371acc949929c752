"""Joining DEQUANTIZE, a float operator and QUANTIZE into one operator on int8.

The result follows LiteRT's quantization specification. An operator that has no such form, or whose
scales XNNPACK would refuse, stays in float between its quantizers and computes the same.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from modelpress_plugins.targets.litert.operators import (
    Operand,
    Operator,
    Quantization,
    sole_readers,
    without_dead_code,
)
from modelpress_plugins.targets.litert.stored_weights import as_integers, steps_along

MOVERS = frozenset(
    {"RESHAPE", "TRANSPOSE", "STRIDED_SLICE", "PAD", "GATHER", "DEPTH_TO_SPACE", "MAX_POOL_2D"}
)
"""Operators that only move or pick the elements of their first input."""

LAYERS = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 0}
"""With the axis of their weights that counts output channels."""

_FIXED_RESULTS = {"LOGISTIC": Quantization((1 / 256,), -128), "TANH": Quantization((1 / 128,), 0)}
_LARGEST_BIAS = 2**30
"""Half of what int32 holds: the products need the other half."""
_LARGEST_RATIO = 256
"""XNNPACK's bound on an operand's step, or a product of steps, over the result's."""

Inputs = list[Operand] | None


class IntegerOperators:
    """The operators with as many as possible on integers."""

    def __init__(self, operators: Sequence[Operator], outputs: Sequence[Operand]) -> None:
        self.twins: dict[Operand, Operand] = {}
        """For a float tensor, the int8 one that holds the same values."""
        self._same: dict[Operand, Operand] = {}
        self._written: list[Operator] = []
        readers, joined = sole_readers(operators, outputs), set()
        for operator in operators:
            if operator in joined:
                continue
            operator.inputs = [self._same.get(x, x) for x in operator.inputs]
            reader = readers.get(operator.output)
            if reader and reader.code == "QUANTIZE" and self._join(operator, reader.output):
                joined.add(reader)
            elif not self._carry(operator):
                self._written.append(operator)
        self.operators = without_dead_code(self._written, outputs)

    def _carry(self, operator: Operator) -> bool:
        """Follow the integers through an operator that does no arithmetic."""
        code, (first, *rest) = operator.code, operator.inputs
        if code == "DEQUANTIZE":
            self.twins[operator.output] = first
        if first not in self.twins:
            return False
        source = self.twins[first]
        if code == "QUANTIZE":
            self._same[operator.output] = self._requantized(source, operator.output, operator)
            return True
        if code == "SHAPE":
            operator.inputs = [source]
        if code == "CONCATENATION":
            rest = [self.twins.get(x, x) for x in rest]
            if any(x.quantization != source.quantization for x in rest):
                return False
        elif code not in MOVERS:
            return False
        result = operator.output
        twin = Operand(
            f"{result.name}/int8", "int8", result.shape, quantization=source.quantization
        )
        self.twins[result] = twin
        self._written.append(replace(operator, inputs=[source, *rest], outputs=[twin]))
        self._written.append(Operator("DEQUANTIZE", [twin], [result], operator.node))
        return True

    def _requantized(self, source: Operand, result: Operand, at: Operator) -> Operand:
        if source.quantization == result.quantization:
            return source
        self._written.append(Operator("QUANTIZE", [source], [result], at.node))
        return result

    def _join(self, operator: Operator, result: Operand) -> bool:
        """Make the operator write `result` itself, if it can."""
        given = [self.twins.get(x, x) for x in operator.inputs]
        if any(x.dtype == "float32" and x.data is None for x in given):
            return False
        assert result.quantization is not None
        if operator.code == "RELU" and result.quantization.zero_point == -128:
            operator = replace(operator, code="QUANTIZE")  # The grid ends at zero, so it clips.
            inputs: Inputs = given if given[0].quantization else None
        elif operator.code == "CONCATENATION" and all(x.quantization for x in given):
            parts = [
                replace(result, name=f"{result.name}/{number}", shape=x.shape)
                for number, x in enumerate(given)
            ]
            inputs = [self._requantized(*pair, operator) for pair in zip(given, parts, strict=True)]
        else:
            if operator.code == "AVERAGE_POOL_2D" and given[0].shape[3] is not None:
                operator, given = _as_depthwise(operator, given[0])
            inputs = _KERNELS.get(operator.code, _no_kernel)(operator.code, given, result)
        if inputs is None:
            return False
        result.name = operator.output.name
        self._written.append(replace(operator, inputs=inputs, outputs=[result]))
        return True


def _scale(x: Operand) -> float:
    assert x.quantization is not None
    return x.quantization.scales[0]


def _no_kernel(code: str, given: list[Operand], result: Operand) -> Inputs:
    return None


def _layer(code: str, given: list[Operand], result: Operand) -> Inputs:
    """Weights have a step per output channel, and the bias that step times the input's."""
    (x, weight, bias), axis = given, LAYERS[code]
    steps = steps_along(weight, axis)
    if x.quantization is None or steps is None or weight.data is None or bias.data is None:
        return None
    # A channel without weights may have any step, and one with a large bias needs a wider one.
    is_empty = ~np.moveaxis(weight.data, axis, 0).reshape(len(steps), -1).any(1)
    steps = np.where(is_empty, _scale(result) / _scale(x) / _LARGEST_RATIO, steps)
    least = np.maximum(np.abs(bias.data), _scale(result)) / (_scale(x) * _LARGEST_BIAS)
    steps = np.maximum(steps, least).astype(np.float32)
    products = steps * np.float32(_scale(x))
    if products.max() >= _LARGEST_RATIO * _scale(result):
        return None
    integers = as_integers(weight, steps, axis)
    # The specification leaves out -128, since two products of it can overflow a 16-bit sum.
    lowest = np.moveaxis(np.asarray(integers.data), axis, 0).reshape(len(steps), -1) == -128
    if lowest.sum(1).max() > 1:
        return None
    return [x, integers, as_integers(bias, products, 0, "int32")]


def _as_depthwise(pool: Operator, x: Operand) -> tuple[Operator, list[Operand]]:
    """XNNPACK has no average pooling on integers, and LiteRT's cannot change the step."""
    options, channels = dict(pool.options), x.shape[3] or 0
    shape = (1, options.pop("filterHeight"), options.pop("filterWidth"), channels)
    shares = np.full(shape, 1 / (shape[1] * shape[2]), np.float32)
    weight = Operand(f"{pool.output.name}/weight", "float32", shape, shares, shares / 127)
    bias = Operand(f"{pool.output.name}/bias", "float32", shape[3:], np.zeros(channels, np.float32))
    options["depthMultiplier"] = 1
    return replace(pool, code="DEPTHWISE_CONV_2D", options=options), [x, weight, bias]


def _binary(code: str, given: list[Operand], result: Operand) -> Inputs:
    """A constant operand must be one number, which int8 holds exactly."""
    inputs = []
    for x in given:
        if x.data is not None:
            if x.data.size != 1 or not 0 < abs(x.data.item()) < np.inf:
                return None
            x = as_integers(x, np.abs(x.data).reshape(1) / np.float32(127), 0)
        inputs.append(x)
    steps = [_scale(x) for x in inputs]
    least, ratios = (2**-16, [steps[0] * steps[1]]) if code == "MUL" else (2**-10, steps)
    return inputs if all(least <= r / _scale(result) < _LARGEST_RATIO for r in ratios) else None


def _unary(fits: Callable[[str, Operand, Operand], bool]) -> Callable[..., Inputs]:
    return lambda code, given, result: (
        given if given[0].quantization and fits(code, given[0], result) else None
    )


_KERNELS: dict[str, Callable[..., Inputs]] = {
    **dict.fromkeys(LAYERS, _layer),
    **dict.fromkeys(("ADD", "SUB", "MUL"), _binary),
    **dict.fromkeys(_FIXED_RESULTS, _unary(lambda c, x, y: y.quantization == _FIXED_RESULTS[c])),
    **dict.fromkeys(
        ("MEAN", "LEAKY_RELU"),
        _unary(lambda code, x, y: 1 / _LARGEST_RATIO < _scale(x) / _scale(y) < _LARGEST_RATIO / 2),
    ),
    "RESIZE_BILINEAR": _unary(lambda code, x, y: x.quantization == y.quantization),
}
