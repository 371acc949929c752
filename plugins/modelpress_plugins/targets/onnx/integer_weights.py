"""The schemes and integer weights that an ONNX file can hold."""

from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np

from modelpress.api import (
    Graph,
    Node,
    Scheme,
    StageError,
    check_integer_weights,
    int8_kernel_objection,
    lowering_rules,
    scheme_refusal,
)
from modelpress_plugins.targets.onnx.placement import UINT8
from modelpress_plugins.targets.onnx.rules.rounding import reads_integers

_NEEDS = "float activations, or uint8 ones that are dynamic, or static with rounded results"


def prepare_weights(graph: Graph, target: str) -> Literal["fp32", "int8", "int4"]:
    """Refuse a scheme or integer weights that the target cannot use, and give the precision."""
    if refusal := scheme_refusal(graph, target, _takes, _NEEDS):
        raise StageError(refusal)
    if graph.scheme and graph.scheme.activations:
        _subtract_zero_points(graph)
    exempt = {*lowering_rules("onnx"), *lowering_rules(target)}
    check_integer_weights(graph, target, partial(_objection, graph), exempt)
    if graph.scheme is None:
        return "fp32"
    narrow = any(value.quantized and value.quantized.bits <= 4 for value in graph.constants())
    return "int4" if narrow else "int8"


def _takes(scheme: Scheme) -> bool:
    if scheme.activations is None:
        return True
    return scheme.activations == UINT8 and (scheme.dynamic or scheme.rounds_results)


def _subtract_zero_points(graph: Graph) -> None:
    """Int8 kernels take no zero point per channel, but below 8 bits the difference fits int8."""
    for value in graph.constants():
        if (weight := value.quantized) and weight.zero_point is not None and weight.bits < 8:
            integers = (weight.integers - weight.offsets()).astype(np.int8)
            value.quantized = replace(weight, integers=integers, bits=8, zero_point=None)


def _objection(graph: Graph, node: Node) -> str | None:
    """A layer that computes in float widens integers of any form when it is loaded."""
    assert graph.scheme is not None
    rounded = reads_integers(node)
    if graph.scheme.static or rounded or (node.op == "linear" and graph.scheme.dynamic):
        calibrated = graph.scheme.static and not rounded
        return int8_kernel_objection(node, calibrated, per_tensor=True)
    weight = node["weight"].quantized
    if node.op == "linear" and weight.bits <= 4 and weight.scale.ndim < 2:
        by_row = weight.axis == 0 and weight.scale.shape == weight.integers.shape[:1]
        return None if by_row else "4 bits need a scale for each row, or each group in a row"
    return None
