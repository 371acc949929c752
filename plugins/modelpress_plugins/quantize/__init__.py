"""Static int8 quantization."""

from typing import Literal

from modelpress.api import Options, Stage, hookimpl


class QuantizeOptions(Options):
    scheme: Literal["affine", "ncnn"] = "affine"
    """`affine` has uint8 activations, for every target but ncnn, which needs symmetric ones."""
    rounding: Literal["compensated", "nearest"] = "compensated"
    """`compensated` makes later weights cancel each one's rounding error, if that proves closer."""
    exclude: tuple[str, ...] = ()
    """Layers to keep in float: module paths, patterns such as `layer4.*`, or ops (`linear`)."""


@hookimpl
def modelpress_stages() -> list[Stage]:
    return [
        Stage(
            name="quantize",
            summary="Calibrate activations and round weights to int8.",
            takes="graph",
            gives="graph",
            run="modelpress_plugins.quantize.stage:run",
            options=QuantizeOptions,
            splits=("calibration",),
            needs_data=True,
            packages=("torch",),
        )
    ]
