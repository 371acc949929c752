"""The `onnx` target, and ONNX Runtime to run it."""

from pydantic import Field

from modelpress.api import Int8Options, Runtime, Stage, hookimpl


class OnnxOptions(Int8Options):
    opset: int = Field(default=21, ge=13, le=25)
    """The version of the ONNX operator set. Lower it for an older runtime."""
    kv_cache: bool = True
    """Whether a model that generates also gets a decoder with a key-value cache."""


@hookimpl
def modelpress_stages() -> list[Stage]:
    return [
        Stage(
            name="onnx",
            summary="Write model.onnx, in float or, from a quantized graph, as QDQ int8.",
            takes="graph",
            gives="build",
            side_by_side=True,
            zero_points=True,
            storage_only=True,
            recommended=True,
            can_build="modelpress_plugins.targets.onnx.advice:can_build",
            run="modelpress_plugins.targets.onnx.stage:run",
            options=OnnxOptions,
            packages=("onnx", "onnx-ir", "onnxruntime", "onnxscript", "torch"),
        )
    ]


@hookimpl
def modelpress_runtimes() -> list[Runtime]:
    return [
        Runtime(
            name="onnx",
            summary="ONNX Runtime on the CPU.",
            load="modelpress_plugins.targets.onnx.runtime:load",
            probe="modelpress_plugins.targets.onnx.inspection:probe",
            profile="modelpress_plugins.targets.onnx.inspection:profile",
            packages=("onnxruntime",),
        )
    ]
