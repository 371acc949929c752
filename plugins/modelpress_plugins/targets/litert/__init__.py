"""The `litert` target, its quantization scheme, and LiteRT (TensorFlow Lite) to run it."""

from typing import Literal

from modelpress.api import GridSpec, Options, Runtime, Scheme, Stage, hookimpl


class LitertOptions(Options):
    precision: Literal["fp32", "fp16"] = "fp32"
    """How float weights are stored. A graph quantized with `scheme: litert` gives int8 anyway."""
    channels_last: bool = False
    """Whether the file's inputs and outputs of four axes are NHWC, as a phone's images are.
    `modelpress.load` takes and gives the source's shapes either way."""


@hookimpl
def modelpress_schemes() -> list[Scheme]:
    return [
        Scheme(
            name="litert",
            summary="int8 weights, and calibrated int8 for the result of every layer.",
            activations=GridSpec(symmetric=False),
            static=True,
            integer_only=True,
        )
    ]


@hookimpl
def modelpress_stages() -> list[Stage]:
    return [
        Stage(
            name="litert",
            summary="Write model.tflite, in fp32, fp16 or int8.",
            takes="graph",
            gives="build",
            side_by_side=True,
            run="modelpress_plugins.targets.litert.stage:run",
            options=LitertOptions,
            packages=("ai-edge-litert", "flatbuffers", "torch"),
            storage_only=True,
        )
    ]


@hookimpl
def modelpress_runtimes() -> list[Runtime]:
    return [
        Runtime(
            name="litert",
            summary="LiteRT on the CPU, with XNNPACK.",
            load="modelpress_plugins.targets.litert.runtime:Session",
            probe="modelpress_plugins.targets.litert.inspection:probe",
            profile="modelpress_plugins.targets.litert.inspection:profile",
            keeps_nan=False,
            keeps_float64=False,
            packages=("ai-edge-litert",),
        )
    ]
