"""The `onnx` stage."""

from modelpress.api import (
    Context,
    Graph,
    Written,
    compute_single_positions,
    dequantize_weights,
    run_isolated,
    run_passes,
)
from modelpress_plugins.targets.onnx import OnnxOptions
from modelpress_plugins.targets.onnx.biases import quantize_biases
from modelpress_plugins.targets.onnx.dynamic import simulate_per_group, simulate_per_tensor
from modelpress_plugins.targets.onnx.names import FILE
from modelpress_plugins.targets.onnx.placement import Kernels, place_quantizers, precision_of
from modelpress_plugins.targets.onnx.rules.quantized_linear import dynamic_linear, int4_linear
from modelpress_plugins.targets.onnx.writing import blame, write_onnx

_RULES = {"dynamic": {"linear": dynamic_linear}, "weights": {"linear": int4_linear}, None: {}}
_SIMULATIONS = {"dynamic": [simulate_per_tensor], "weights": [simulate_per_group], None: []}
"""By scheme: the rounding that happens inside a kernel, which the file has no nodes for."""


def run(graph: Graph, options: OnnxOptions, context: Context) -> Written:
    precision = precision_of(graph, "onnx")
    changed = run_passes(graph, [compute_single_positions])
    if graph.scheme == "affine":
        run_passes(graph, [place_for_onnxruntime, quantize_biases])
    path = context.folder / FILE
    origins = write_onnx(graph, path, "onnx", options.opset, _RULES.get(graph.scheme))
    complaint = run_isolated(
        "ONNX Runtime", "modelpress_plugins.targets.onnx.runtime:try_opening", path
    )
    if complaint is not None:
        raise blame("onnx", origins, "ONNX Runtime", complaint)
    changed |= run_passes(graph, [dequantize_weights, *_SIMULATIONS.get(graph.scheme, ())])
    return Written("onnx", precision, graph if changed else None)


def place_for_onnxruntime(graph: Graph) -> bool:
    return place_quantizers(graph, Kernels(float_results=False))
