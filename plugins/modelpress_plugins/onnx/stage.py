"""The `onnx` stage."""

from modelpress.api import Context, Graph, Written, dequantize_weights, run_isolated, run_passes
from modelpress_plugins.onnx import OnnxOptions
from modelpress_plugins.onnx.biases import quantize_biases
from modelpress_plugins.onnx.names import FILE
from modelpress_plugins.onnx.placement import Kernels, is_int8, place_quantizers
from modelpress_plugins.onnx.writing import blame, write_onnx


def run(graph: Graph, options: OnnxOptions, context: Context) -> Written:
    int8 = is_int8(graph, "onnx")
    if int8:
        run_passes(graph, [place_for_onnxruntime, quantize_biases, dequantize_weights])
    path = context.folder / FILE
    origins = write_onnx(graph, path, "onnx", options.opset)
    complaint = run_isolated("ONNX Runtime", "modelpress_plugins.onnx.runtime:try_opening", path)
    if complaint is not None:
        raise blame("onnx", origins, "ONNX Runtime", complaint)
    return Written("onnx", "int8", graph) if int8 else Written("onnx")


def place_for_onnxruntime(graph: Graph) -> bool:
    return place_quantizers(graph, Kernels(float_results=False))
