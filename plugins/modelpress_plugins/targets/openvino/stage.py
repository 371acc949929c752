"""The `openvino` stage."""

import tempfile
from pathlib import Path

from modelpress.api import (
    Context,
    Graph,
    Node,
    Written,
    avoid_slow_int8,
    compute_single_positions,
    dequantize_weights,
    is_quantized,
    run_isolated,
    run_passes,
)
from modelpress_plugins.targets.onnx.integer_weights import prepare_weights
from modelpress_plugins.targets.onnx.writing import blame, write_onnx
from modelpress_plugins.targets.openvino import OpenVinoOptions
from modelpress_plugins.targets.openvino.bf16 import round_to_bf16
from modelpress_plugins.targets.openvino.float_layers import slower_in_int8
from modelpress_plugins.targets.openvino.quantizers import quantize_activations
from modelpress_plugins.targets.openvino.rules import RULES
from modelpress_plugins.targets.openvino.sequences import pack_sequences

OPSET = 21


def run(graph: Graph, options: OpenVinoOptions, context: Context) -> Written:
    precision = prepare_weights(graph, "openvino")
    changed = run_passes(graph, [pack_sequences, compute_single_positions])
    if faster := avoid_slow_int8(graph, options, slower_in_int8):
        context.facts["faster_in_float"] = faster
    changed |= run_passes(graph, [quantize_activations, dequantize_weights])
    floats = {"fp32": "f32", "bf16": "bf16"}[options.precision]
    with tempfile.TemporaryDirectory(dir=context.folder) as scratch:
        source = Path(scratch, "model.onnx")
        _, origins = write_onnx(graph, source, "openvino", OPSET, RULES)
        converted = run_isolated(
            "OpenVINO's converter",
            "modelpress_plugins.targets.openvino.conversion:convert",
            source,
            context.folder,
            floats,
            {name for name, node in origins.items() if _is_widened_at_load(graph, node)},
            dict(context.metadata),
        )
    if converted["complaint"] is not None:
        raise blame("openvino", origins, "OpenVINO", converted["complaint"])
    if options.precision == "bf16":
        changed |= run_passes(graph, [round_to_bf16])
        if "BF16" not in converted["capabilities"]:
            context.warn(
                "this CPU has no bf16 instructions, so the figures measured for this build say "
                "little about a CPU that has them."
            )
    reported = options.precision if precision == "fp32" else precision
    return Written(
        "openvino",
        reported,
        graph if changed else None,
        {"inference_precision": floats},
        oldest_runtime=converted["oldest_runtime"],
    )


def _is_widened_at_load(graph: Graph, node: Node) -> bool:
    """Whether it is a float layer among int8 ones, and has integers only to keep the file small."""
    if node.op not in ("convolution", "linear") or not (graph.scheme and graph.scheme.activations):
        return False
    return node["weight"].quantized is not None and not is_quantized(node)
