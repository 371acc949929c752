"""The `litert` stage."""

import itertools
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from modelpress.api import (
    Context,
    Graph,
    InputError,
    Node,
    StageError,
    UnsupportedOp,
    Written,
    check_integer_weights,
    compute_single_positions,
    int8_kernel_objection,
    lowering_rules,
    macs_by_node,
    run_isolated,
    run_passes,
    scheme_refusal,
)
from modelpress_plugins.targets.litert import LitertOptions, quantizers
from modelpress_plugins.targets.litert.flatbuffer import ModelFile, packed
from modelpress_plugins.targets.litert.fusion import fuse
from modelpress_plugins.targets.litert.int8 import LAYERS, MOVERS, IntegerOperators
from modelpress_plugins.targets.litert.layouts import in_order
from modelpress_plugins.targets.litert.lowering import Lowering
from modelpress_plugins.targets.litert.operators import Operand, Operator, without_dead_code
from modelpress_plugins.targets.litert.runtime import FILE
from modelpress_plugins.targets.litert.stored_weights import round_to_fp16, store_compactly
from modelpress_plugins.targets.litert.versions import oldest_runtime

_NAMED_LAYERS = 3
"""For each kind of operator that XNNPACK leaves."""


def run(graph: Graph, options: LitertOptions, context: Context) -> Written:
    refusal = scheme_refusal(graph, "litert", quantizers.takes, quantizers.NEEDS)
    if refusal and not quantizers.brings_its_own(graph):
        raise InputError(refusal)
    check_integer_weights(graph, "litert", _objection, lowering_rules("litert"))
    use_fp16, is_int8 = options.precision == "fp16", graph.scheme is not None
    changed = run_passes(graph, [compute_single_positions, *[round_to_fp16] * use_fp16])
    if is_int8:
        quantizers.simulate_int8(graph)
    lowered = Lowering(graph, options.channels_last)
    operators = without_dead_code(lowered.net.operators, lowered.outputs)
    joined = IntegerOperators(fuse(operators, lowered.outputs), lowered.outputs)
    operators = store_compactly(joined.operators, use_fp16)
    file = _file(graph, lowered, operators)
    (context.folder / FILE).write_bytes(packed(file.model))
    context.facts["left_by_xnnpack"] = _by_kind(_try_opening(operators, context))
    if is_int8:
        context.facts |= _float_share(graph, joined.operators)
    layers = itertools.groupby(operator.node.layer for operator in operators)
    details = {
        "channels_last": options.channels_last,
        "values": _values(lowered, joined.twins, file),
        "layers": [[layer, len(list(group))] for layer, group in layers],
    }
    return Written(
        "litert",
        "int8" if is_int8 else options.precision,
        graph if changed or is_int8 else None,
        details,
        oldest_runtime=oldest_runtime(operators),
    )


def _objection(node: Node) -> str | None:
    source = node["input"].producer
    calibrated = source is None or source.op != "fake_quantize"
    return int8_kernel_objection(node, calibrated, per_tensor=True)


def _file(graph: Graph, lowered: Lowering, operators: Sequence[Operator]) -> ModelFile:
    inputs = dict(zip(graph.inputs, lowered.inputs, strict=True))
    sizes = {
        operand: in_order(graph.captured_shape(value.shape), lowered.order_in_file(value))
        for value, operand in inputs.items()
    }
    outputs = dict(zip(graph.output_names, lowered.outputs, strict=True))
    return ModelFile(operators, {value.name: x for value, x in inputs.items()}, outputs, sizes)


def _try_opening(operators: Sequence[Operator], context: Context) -> list[Operator]:
    """The operators that XNNPACK leaves, without those that widen weights once."""
    function = "modelpress_plugins.targets.litert.delegation:try_opening"
    complaint, left = run_isolated("LiteRT", function, context.folder / FILE)
    if complaint is None:
        return [operators[index] for index in left if not _widens_weights(operators[index])]
    reason = f"LiteRT refuses it ({complaint.strip()})"
    blamed = re.search(r"(?:Node number |node #)(\d+)", complaint)
    if blamed and int(blamed[1]) < len(operators):
        raise UnsupportedOp("litert", operators[int(blamed[1])].node, reason)
    raise StageError(f"{FILE} was written, but {reason}. Use the onnx target.")


def _widens_weights(operator: Operator) -> bool:
    return operator.code == "DEQUANTIZE" and operator.inputs[0].data is not None


def _by_kind(operators: Sequence[Operator]) -> list[str]:
    layers: dict[str, dict[str, None]] = defaultdict(dict)
    for operator in operators:
        layers[operator.code][operator.node.layer] = None
    return [
        f"{code} in {', '.join(list(names)[:_NAMED_LAYERS])}"
        + f" and {len(names) - _NAMED_LAYERS} more" * (len(names) > _NAMED_LAYERS)
        for code, names in layers.items()
    ]


def _float_share(graph: Graph, operators: Sequence[Operator]) -> dict[str, Any]:
    floats = [
        operator.node.layer
        for operator in operators
        if operator.output.dtype == "float32" and operator.code not in {"DEQUANTIZE", *MOVERS}
    ]
    macs = macs_by_node(graph)
    layers = {op.node for op in operators if op.code in LAYERS and op.output.dtype == "int8"}
    share = sum(macs.get(node, 0) for node in layers) / max(sum(macs.values()), 1)
    return {"macs_in_int8": f"{share:.0%}", "computed_in_float": list(dict.fromkeys(floats))}


def _values(
    lowered: Lowering, twins: Mapping[Operand, Operand], file: ModelFile
) -> dict[str, list[Any]]:
    """For each graph value that the file holds, its tensor's index and the order of its axes."""
    values = {}
    for value, tensor in lowered.tensors.items():
        held = twins.get(tensor.operand, tensor.operand)
        if value.producer is not None and held.data is None and held in file.indices:
            values[value.name] = [file.indices[held], list(tensor.order)]
    return values
