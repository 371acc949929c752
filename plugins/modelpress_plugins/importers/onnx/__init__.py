"""The importer for ONNX files."""

from modelpress.api import Options, Stage, hookimpl


class OnnxImportOptions(Options):
    keep_scales: bool = True
    """Whether a file with QuantizeLinear and DequantizeLinear becomes a quantized graph with their
    scales. If not, it becomes a float graph that only clips, for `quantize` to work on anew."""


@hookimpl
def modelpress_stages() -> list[Stage]:
    return [
        Stage(
            name="onnx-import",
            summary="Import an ONNX file.",
            takes="model",
            gives="graph",
            suffixes=(".onnx",),
            run="modelpress_plugins.importers.onnx.stage:run",
            options=OnnxImportOptions,
            packages=("torch", "onnx", "onnx-ir"),
        )
    ]
