"""The `ncnn` target, and ncnn to run it."""

from typing import Literal

from modelpress.api import Int8Options, Runtime, Stage, hookimpl


class NcnnOptions(Int8Options):
    precision: Literal["fp32", "fp16"] = "fp32"
    """How float weights are stored. A graph quantized with `scheme: ncnn` gives int8 either way."""


@hookimpl
def modelpress_stages() -> list[Stage]:
    return [
        Stage(
            name="ncnn",
            summary="Write model.ncnn.param and model.ncnn.bin, in fp32, fp16 or int8.",
            takes="graph",
            gives="build",
            run="modelpress_plugins.targets.ncnn.stage:run",
            options=NcnnOptions,
            packages=("ncnn", "torch"),
            storage_only=True,
        )
    ]


@hookimpl
def modelpress_runtimes() -> list[Runtime]:
    return [
        Runtime(
            name="ncnn",
            summary="ncnn on the CPU.",
            load="modelpress_plugins.targets.ncnn.runtime:Session",
            probe="modelpress_plugins.targets.ncnn.inspection:probe",
            profile="modelpress_plugins.targets.ncnn.inspection:profile",
            keeps_nan=False,
            packages=("ncnn",),
        )
    ]
