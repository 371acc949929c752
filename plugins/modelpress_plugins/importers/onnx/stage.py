"""Step through an ONNX file's nodes, then put together what its exporter took apart."""

import warnings
from functools import partial

from modelpress.api import (
    AbstractModel,
    Builder,
    Context,
    Graph,
    InputError,
    Node,
    Op,
    Value,
    keep_scales,
    rewrite,
    run_passes,
)
from modelpress_plugins.importers.onnx import OnnxImportOptions
from modelpress_plugins.importers.onnx.interpreter import Interpreter
from modelpress_plugins.importers.onnx.recovery import PASSES
from modelpress_plugins.sources.models.onnx_file import OnnxFile


def run(source: AbstractModel, options: OnnxImportOptions, context: Context) -> Graph:
    if not isinstance(source, OnnxFile):
        raise InputError(
            f"this stage reads only {OnnxFile.kind}, and the source gave {source.kind}. Import a "
            "PyTorch model with `uses: torchscript` or `uses: torch-export`, or give model: "
            "{uses: file, path: model.onnx}."
        )
    with warnings.catch_warnings(action="ignore"):
        interpreter = Interpreter(source)
        graph = interpreter.finish()
    if not options.keep_scales:
        graph.lossy = run_passes(graph, [_only_clip])
    run_passes(graph, PASSES)
    if options.keep_scales:
        run_passes(graph, [partial(keep_scales, weights=interpreter.g.weight_grids)])
    if graph.scheme is not None:
        context.facts["scheme"] = str(graph.scheme)
    return graph


@rewrite(pattern=Op("fake_quantize"))
def _only_clip(builder: Builder, node: Node) -> Value:
    """Quantizers drop a ReLU that the grid's ends imply, so those ends must stay."""
    ends = node["quant_min"], node["quant_max"]
    low, high = ((end - node["zero_point"]) * node["scale"] for end in ends)
    return builder.op("clamp", input=node["input"], min=low, max=high)
