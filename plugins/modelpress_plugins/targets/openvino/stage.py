"""The `openvino` stage."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from packaging.version import Version

from modelpress.api import (
    Context,
    Graph,
    InputError,
    Node,
    Written,
    avoid_slow_int8,
    compute_single_positions,
    dequantize_weights,
    is_quantized,
    run_isolated,
    run_passes,
)
from modelpress_plugins.targets.onnx.emitter import Rule
from modelpress_plugins.targets.onnx.generation.low_bits import has_low_bits, simulate_rounding
from modelpress_plugins.targets.onnx.generation.parts import parts_of
from modelpress_plugins.targets.onnx.integer_weights import prepare_weights
from modelpress_plugins.targets.onnx.writing import blame, write_onnx
from modelpress_plugins.targets.openvino import OpenVinoOptions, cached_attention, low_bits
from modelpress_plugins.targets.openvino.bf16 import round_to_bf16
from modelpress_plugins.targets.openvino.float_layers import slower_in_int8
from modelpress_plugins.targets.openvino.merging import merge_weights
from modelpress_plugins.targets.openvino.names import DECODER, ENCODER, FILE, WEIGHTS
from modelpress_plugins.targets.openvino.quantizers import quantize_activations, quantize_attention
from modelpress_plugins.targets.openvino.rules import RULES
from modelpress_plugins.targets.openvino.sequences import pack_sequences

OPSET = 21


def run(graph: Graph, options: OpenVinoOptions, context: Context) -> Written:
    precision = prepare_weights(graph, "openvino")
    if options.int8_attention and not (graph.scheme and graph.scheme.static):
        raise InputError(
            "int8_attention needs calibrated ranges. Put quantize with `scheme: affine` before it."
        )
    changed = run_passes(graph, [pack_sequences, compute_single_positions])
    if options.int8_attention and not run_passes(graph, [quantize_attention]):
        context.warn("the graph has no scaled_dot_product_attention for int8_attention to round.")
    if faster := avoid_slow_int8(graph, options, slower_in_int8):
        context.facts["faster_in_float"] = faster
    changed |= run_passes(graph, [quantize_activations, dequantize_weights])
    floats = {"fp32": "f32", "bf16": "bf16"}[options.precision]
    graphs, rules, properties = {FILE: graph}, dict(RULES), {}
    if in_blocks := context.task.decoding is not None and has_low_bits(graph):
        rules |= low_bits.RULES
        properties["DYNAMIC_QUANTIZATION_GROUP_SIZE"] = str(low_bits.ROUNDED_GROUP)
    if cached := parts_of(graph, options.kv_cache, context):
        cached_attention.mark_cached_attention(cached)
        rules |= cached_attention.RULES
        graphs |= {DECODER: cached.decoder} | ({ENCODER: cached.encoder} if cached.encoder else {})
        # Left to itself, OpenVINO rounds the cache to 8 bits.
        properties["KV_CACHE_PRECISION"] = floats if precision == "fp32" else "f16"
    with tempfile.TemporaryDirectory(dir=context.folder) as scratch:
        paths = [(Path(scratch) if cached else context.folder) / name for name in graphs]
        results = [
            _convert(each, Path(scratch), path, rules, floats, properties, context)
            for each, path in zip(graphs.values(), paths, strict=True)
        ]
        if cached:
            merge_weights(paths, context.folder, WEIGHTS)
    if in_blocks:
        changed |= simulate_rounding(graph, low_bits.ROUNDED_GROUP)
    if options.precision == "bf16":
        changed |= run_passes(graph, [round_to_bf16])
        if "BF16" not in results[0]["capabilities"]:
            context.warn(
                "this CPU has no bf16 instructions, so the figures measured for this build say "
                "little about a CPU that has them."
            )
    reported = options.precision if precision == "fp32" else precision
    details = {"inference_precision": floats, "settings": properties, "parts": list(graphs)[1:]}
    needs = (result["oldest_runtime"] for result in results)
    return Written(
        "openvino",
        reported,
        graph if changed else None,
        {name: detail for name, detail in details.items() if detail},
        oldest_runtime=max(needs, key=lambda need: Version(need.version)),
    )


def _convert(
    graph: Graph,
    scratch: Path,
    path: Path,
    rules: Mapping[str, Rule],
    floats: str,
    properties: Mapping[str, str],
    context: Context,
) -> dict[str, Any]:
    source = scratch / path.with_suffix(".onnx").name
    _, origins = write_onnx(graph, source, "openvino", OPSET, rules)
    converted: dict[str, Any] = run_isolated(
        "OpenVINO's converter",
        "modelpress_plugins.targets.openvino.conversion:convert",
        source,
        path,
        floats,
        properties,
        {name for name, node in origins.items() if _is_widened_at_load(graph, node)},
        dict(context.metadata) if path.name == FILE else {},
    )
    if converted["complaint"] is not None:
        raise blame("openvino", origins, "OpenVINO", converted["complaint"])
    return converted


def _is_widened_at_load(graph: Graph, node: Node) -> bool:
    """Whether it is a float layer among int8 ones, and has integers only to keep the file small."""
    if node.op not in ("convolution", "linear") or not (graph.scheme and graph.scheme.activations):
        return False
    return node["weight"].quantized is not None and not is_quantized(node)
