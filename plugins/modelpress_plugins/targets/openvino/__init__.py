"""The `openvino` target and its runtime."""

from typing import Literal

from modelpress.api import Int8Options, Runtime, Stage, hookimpl


class OpenVinoOptions(Int8Options):
    precision: Literal["fp32", "bf16"] = "fp32"
    """What float layers compute in. A quantized graph gives int8, with this for the rest."""
    int8_attention: bool = False
    """Whether attention's queries and keys are rounded too, by their calibrated ranges. It saves a
    ViT about 5% of its time, and adds an error that `quantize` has not judged."""
    kv_cache: bool = True
    """Whether a model that generates also gets a decoder with a key-value cache."""


@hookimpl
def modelpress_stages() -> list[Stage]:
    return [
        Stage(
            name="openvino",
            summary="Write model.xml and model.bin, in fp32, bf16 or int8.",
            takes="graph",
            gives="build",
            side_by_side=True,
            zero_points=True,
            storage_only=True,
            run="modelpress_plugins.targets.openvino.stage:run",
            options=OpenVinoOptions,
            packages=("openvino", "onnx", "onnx-ir", "onnxruntime", "onnxscript", "torch"),
        )
    ]


@hookimpl
def modelpress_runtimes() -> list[Runtime]:
    return [
        Runtime(
            name="openvino",
            summary="OpenVINO on the CPU.",
            load="modelpress_plugins.targets.openvino.runtime:load",
            probe="modelpress_plugins.targets.openvino.inspection:probe",
            profile="modelpress_plugins.targets.openvino.inspection:profile",
            keeps_float64=False,
            packages=("openvino",),
        )
    ]
