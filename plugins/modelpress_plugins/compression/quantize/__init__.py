"""The `quantize` stage, and the built-in schemes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from modelpress.api import (
    Bound,
    BudgetOptions,
    GridSpec,
    InstalledScheme,
    Scheme,
    Stage,
    hookimpl,
    one_or_many,
)


class QuantizeOptions(BudgetOptions):
    scheme: InstalledScheme = Field(default="affine", validate_default=True)
    """`affine` is static int8 for every target but ncnn and litert, which need `ncnn` and `litert`.
    For onnx and openvino, `dynamic` finds linear layers' input ranges at run time, and `weights`
    leaves them in float."""
    bits: int | None = Field(default=None, ge=2, le=8)
    """Of the weights, in a scheme with float activations. Default: the scheme's."""
    group_size: PositiveInt | None = None
    """In such a scheme, how many inputs share a scale; only linear layers are then quantized.
    Default: the scheme's, or 32 if `bits` is 4 or less."""
    zero_points: bool | None = None
    """In such a scheme, whether each scale has a zero point. Default: the scheme's, but true with
    fewer `bits` for a model that generates text, or with `max_mb`."""
    max_mb: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """With fewer than 8 `bits`: the most that the weights may take, in millions of bytes. The room
    goes to smaller groups and to 8 bits, for the layers that need them most."""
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
    budget: Mapping[str, Bound] | None = {}
    """Layers compute in float until these metrics are within bounds: `{kl: 0.01, agreement: 99}`,
    or `{mae: {max: 0.2, function: file.py:mae}}`. Default, for 8-bit weights: the task's own.
    `null` quantizes every layer, whatever that costs."""

    @model_validator(mode="after")
    def _fit_the_scheme(self) -> Self:
        scheme = self.adjusted_scheme
        if scheme.activations is not None and scheme != self.scheme:
            raise ValueError(
                "bits, group_size and zero_points apply to weights alone. Add `scheme: weights`"
            )
        if self.max_mb and (scheme.activations is not None or scheme.weights.bits == 8):
            raise ValueError(
                "max_mb chooses between fewer bits and 8. Add `scheme: weights` and `bits: 4`"
            )
        if self.portable and scheme.saturates and scheme.weights != GridSpec():
            raise ValueError(
                f"the weights of the scheme '{scheme.name}' can saturate on x86 without VNNI, and "
                "only symmetric ones without groups can be kept from that. Add `portable: false`"
            )
        return self

    @property
    def adjusted_scheme(self) -> Scheme:
        """The scheme, with `bits`, `group_size` and `zero_points` in place of its own."""
        weights = self.scheme.weights
        bits = self.bits or weights.bits
        usual = 32 if bits <= 4 and bits != weights.bits else None
        size = self.group_size or weights.group_size or usual
        symmetric = weights.symmetric if self.zero_points is None else not self.zero_points
        return replace(
            self.scheme, weights=GridSpec(bits=bits, symmetric=symmetric, group_size=size)
        )

    @property
    def has_budget(self) -> bool:
        """Fewer bits are a choice to lose more than the default budget allows."""
        is_default = self.budget is not None and self.adjusted_scheme.weights.bits == 8
        return is_default or bool(self.bounds)


@hookimpl
def modelpress_schemes() -> list[Scheme]:
    uint8 = GridSpec(symmetric=False)
    return [
        Scheme(
            name="affine",
            summary="int8 weights, and calibrated uint8 activations that pass from layer to layer.",
            activations=uint8,
            static=True,
            rounds_results=True,
        ),
        Scheme(
            name="ncnn",
            summary="int8 weights, and a calibrated symmetric int8 input for each layer.",
            activations=GridSpec(),
            static=True,
            folds_zero_points=True,
        ),
        Scheme(
            name="dynamic",
            summary="Linear layers in int8, with input ranges that are found at run time.",
            activations=uint8,
        ),
        Scheme(name="weights", summary="Integer weights, and float activations."),
    ]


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
