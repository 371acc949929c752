"""The `onnx` stage."""

from collections.abc import Mapping
from functools import partial

import onnx_ir as ir

from modelpress.api import (
    Context,
    Graph,
    GridSpec,
    Written,
    avoid_slow_int8,
    compute_in_float,
    compute_single_positions,
    dequantize_weights,
    insert_dynamic_quantizers,
    is_quantized,
    place_quantizers,
    run_isolated,
    run_passes,
)
from modelpress_plugins.targets.onnx import OnnxOptions
from modelpress_plugins.targets.onnx.biases import quantize_biases
from modelpress_plugins.targets.onnx.emitter import Rule
from modelpress_plugins.targets.onnx.float_layers import inexact_in_int8, slower_in_int8
from modelpress_plugins.targets.onnx.gains import fold_gains
from modelpress_plugins.targets.onnx.generation import low_bits, parts
from modelpress_plugins.targets.onnx.generation.genai import write_genai_files
from modelpress_plugins.targets.onnx.generation.projections import join_projections
from modelpress_plugins.targets.onnx.integer_weights import prepare_weights
from modelpress_plugins.targets.onnx.names import FILE, WEIGHTS
from modelpress_plugins.targets.onnx.placement import ONNX_RUNTIME
from modelpress_plugins.targets.onnx.rules.products import BESIDE_QUANTIZERS
from modelpress_plugins.targets.onnx.rules.quantized_linear import dynamic_linear, int4_linear
from modelpress_plugins.targets.onnx.shared_weights import SharedWeights
from modelpress_plugins.targets.onnx.versions import oldest_runtime
from modelpress_plugins.targets.onnx.writing import blame, write_onnx


def run(graph: Graph, options: OnnxOptions, context: Context) -> Written:
    precision, rules = prepare_weights(graph, "onnx"), {}
    changed = run_passes(graph, [compute_single_positions])
    in_blocks = context.task.decoding is not None and low_bits.has_low_bits(graph)
    if graph.scheme and graph.scheme.static:
        choose_float_layers(graph, options, context)
        place = partial(place_quantizers, kernels=ONNX_RUNTIME)
        run_passes(graph, [place, quantize_biases, fold_gains])
        rules = BESIDE_QUANTIZERS
    elif in_blocks:
        rules = low_bits.RULES
    elif graph.scheme:
        rules = {"linear": dynamic_linear if graph.scheme.dynamic else int4_linear}
    written = graph.copy() if in_blocks else graph  # The simulation keeps the layers apart.
    run_passes(written, [join_projections] * in_blocks)
    models = _write(written, rules, options, context)
    rounding = low_bits.simulate_rounding if in_blocks else simulate_kernel_rounding
    changed |= run_passes(graph, [dequantize_weights, rounding])
    details = {"parts": list(models)[1:]} if len(models) > 1 else {}
    oldest = oldest_runtime(*models.values())
    return Written("onnx", precision, graph if changed else None, details, oldest_runtime=oldest)


def _write(
    graph: Graph, rules: Mapping[str, Rule], options: OnnxOptions, context: Context
) -> dict[str, ir.Model]:
    """The whole graph and, for a model that generates, its parts, with one file of weights."""
    graphs, shared, models = {FILE: graph}, None, {}
    if cached := parts.parts_of(graph, options.kv_cache, context):
        assert context.task.decoding is not None
        parts.fuse(cached, context.task.decoding.context)
        write_genai_files(context.folder, cached, context.task)
        graphs |= parts.graphs_of(cached)
        rules, shared = {**rules, **parts.RULES}, SharedWeights(context.folder / WEIGHTS)
    for name, each in graphs.items():
        path, metadata = context.folder / name, context.metadata if name == FILE else None
        models[name], origins = write_onnx(
            each, path, "onnx", options.opset, rules, metadata, shared
        )
        complaint = run_isolated(
            "ONNX Runtime", "modelpress_plugins.targets.onnx.runtime:try_opening", path
        )
        if complaint is not None:
            raise blame("onnx", origins, "ONNX Runtime", complaint)
    return models


def choose_float_layers(graph: Graph, options: OnnxOptions, context: Context) -> None:
    # Once only: a layer that is now in float may read a result that the simulation rounds too.
    if inexact := inexact_in_int8(graph):
        context.facts["more_exact_in_float"] = list(dict.fromkeys(node.layer for node in inexact))
        compute_in_float(graph, inexact)
    if slower := avoid_slow_int8(graph, options, slower_in_int8):
        context.facts["faster_in_float"] = slower


def simulate_kernel_rounding(graph: Graph) -> bool:
    """Round the inputs that a linear layer's kernel rounds as it runs."""
    if graph.scheme is None or graph.scheme.static:
        return False
    layers = [node for node in graph.walk() if node.op == "linear" and is_quantized(node)]
    for node in layers:
        weight = node["weight"].quantized
        if graph.scheme.dynamic:
            insert_dynamic_quantizers([node], GridSpec())
        elif weight.bits <= 4:  # ONNX Runtime rounds each group of inputs to int8.
            size = weight.integers.shape[1] // weight.scale[0].size
            insert_dynamic_quantizers([node], GridSpec(group_size=size))
    return bool(layers)
