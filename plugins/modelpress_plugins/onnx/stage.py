"""The `onnx` stage."""

from collections.abc import Mapping
from pathlib import Path

from onnxruntime import GraphOptimizationLevel

from modelpress.api import Context, Graph, Node, Written, dequantize_weights, run_passes
from modelpress_plugins.onnx import OnnxOptions
from modelpress_plugins.onnx.biases import quantize_biases
from modelpress_plugins.onnx.placement import Kernels, is_int8, place_quantizers
from modelpress_plugins.onnx.runtime import FILE, open_session, session_options
from modelpress_plugins.onnx.writing import blame, write_onnx


def run(graph: Graph, options: OnnxOptions, context: Context) -> Written:
    int8 = is_int8(graph, "onnx")
    if int8:
        run_passes(graph, [place_for_onnxruntime, quantize_biases, dequantize_weights])
    path = context.folder / FILE
    _check_kernels(path, write_onnx(graph, path, "onnx", options.opset))
    return Written("onnx", "int8", graph) if int8 else Written("onnx")


def place_for_onnxruntime(graph: Graph) -> bool:
    return place_quantizers(graph, Kernels(float_results=False, transposed=False))


def _check_kernels(path: Path, origins: Mapping[str, Node]) -> None:
    """Valid ONNX may still have no kernel, as a float64 convolution has none."""
    options = session_options(threads=1)
    options.graph_optimization_level = GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.disable_prepacking", "1")
    try:
        open_session(path, options)
    except Exception as error:  # ONNX Runtime's errors share no base class.
        message = str(error).replace(str(path), FILE)
        raise blame("onnx", origins, "ONNX Runtime", message) from error
