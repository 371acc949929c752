"""The `ncnn` target, and ncnn to run it."""

from typing import Literal

from modelpress.api import Int8Options, Runtime, Stage, hookimpl


class NcnnOptions(Int8Options):
    precision: Literal["fp32", "fp16"] = "fp32"
    """How float weights are stored. A graph quantized with `scheme: ncnn` gives int8 either way."""
    fp16_layers: Literal["safe", "none"] = "safe"
    """Which layers may compute in fp16 on ARM, where that is ncnn's default. `safe` is those that
    stand it on samples of the recipe's `data`. The file marks the others as float32."""


@hookimpl
def modelpress_stages() -> list[Stage]:
    return [
        Stage(
            name="ncnn",
            summary="Write model.ncnn.param and model.ncnn.bin, in fp32, fp16 or int8.",
            takes="graph",
            gives="build",
            side_by_side=True,
            run="modelpress_plugins.targets.ncnn.stage:run",
            options=NcnnOptions,
            # Not calibration, which would take samples from a recipe that has no other use for it.
            splits=("evaluation",),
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
            load_in_fp16="modelpress_plugins.targets.ncnn.fp16_simulation:load",
            keeps_nan=False,
            keeps_float64=False,
            packages=("ncnn",),
        )
    ]
