"""Quantization to int8, or of weights alone to int8 or int4."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from modelpress.api import Options, Stage, hookimpl, one_or_many

Budget = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class QuantizeOptions(Options):
    scheme: Literal["affine", "ncnn", "dynamic", "weights"] = "affine"
    """`affine` is static int8 for every target but ncnn, which needs `ncnn`. For onnx and openvino,
    `dynamic` finds linear layers' input ranges at run time, and `weights` leaves them in float."""
    bits: Literal[4, 8] = 8
    """4 needs `scheme: weights`, and covers linear layers."""
    group_size: PositiveInt | None = None
    """With `scheme: weights`, how many inputs share a scale. Default: 32 for 4 bits, else all."""
    rounding: Literal["compensated", "nearest"] = "compensated"
    """`compensated` makes later weights cancel each one's rounding error."""
    ranges: Literal["best", "minmax", "percentile", "entropy"] = "best"
    """How activations' ranges are found. `best` tries all."""
    percentile: float = Field(default=99.999, gt=50, le=100)
    """The share of a value's elements, at each end, that a `percentile` range must hold."""
    smoothing: bool | Annotated[float, Field(gt=0, le=1)] = True
    """Move outlier channels' magnitude into the weights. A number fixes the share that moves."""
    portable: bool = True
    """Keep weights from saturating on x86 CPUs without VNNI. If false, they use the full range."""
    exclude: Annotated[tuple[str, ...], one_or_many(str)] = ()
    """Layers to keep in float: module paths, patterns such as `layer4.*`, or ops (`linear`)."""
    max_top1_drop: Budget | None = None
    """Keep layers in float until at most this many points of top-1 are lost. Needs labels."""
    max_kl: Budget | None = None
    """Keep layers in float until the mean KL divergence is at most this."""

    @model_validator(mode="after")
    def _narrow_weights_stand_alone(self) -> Self:
        if self.scheme != "weights" and (self.bits != 8 or self.group_size is not None):
            raise ValueError("bits and group_size apply to weights alone. Add `scheme: weights`")
        return self

    @property
    def is_static(self) -> bool:
        return self.scheme in ("affine", "ncnn")

    @property
    def has_budget(self) -> bool:
        return self.max_top1_drop is not None or self.max_kl is not None


@hookimpl
def modelpress_stages() -> list[Stage]:
    return [
        Stage(
            name="quantize",
            summary="Calibrate activations and round weights to int8 or int4.",
            takes="graph",
            gives="graph",
            run="modelpress_plugins.compression.quantize.stage:run",
            options=QuantizeOptions,
            splits=("calibration", "tuning"),
            needs_data=True,
            packages=("torch",),
        )
    ]
