"""What a model or a build takes and gives."""

from typing import Any, Literal, TypeAlias

from numpy.typing import NDArray
from pydantic import Field, PositiveFloat, PositiveInt, field_validator

from modelpress.options import Options

Array: TypeAlias = NDArray[Any]
"""A NumPy array of any dtype."""


def _is_none(value: Any) -> bool:
    return value is None


class TensorSpec(Options):
    """An input or output."""

    name: str = ""
    """Default for an input: `input`, or `input_0`, `input_1` and so on."""
    shape: tuple[int | str | None, ...]
    """A string is a dynamic dimension. In an output, None is a size known only after running."""
    dtype: Literal[
        "float32", "float64", "float16", "int64", "int32", "int16", "int8", "uint8", "bool"
    ] = "float32"
    """The type of its elements, by NumPy's name."""


class Preprocess(Options):
    """How an image becomes an input: resize, centre crop, scale to 0..1, normalize."""

    resize: PositiveInt | tuple[PositiveInt, PositiveInt] | None = None
    """The shorter side, or [height, width]. Default: just enough to cover the crop."""
    fit: Literal["stretch", "cover", "contain", "keep"] = "stretch"
    """How an image meets a `resize` of [height, width]. `contain` pads it evenly. `keep` takes the
    shorter side as `resize` and crops nothing: each image keeps its shape and has a size of its
    own, or lies at the top left of an input of fixed size."""
    longest_side: PositiveInt | None = Field(default=None, exclude_if=_is_none)
    """For `keep`: the most that the longer side may be."""
    size_multiple: PositiveInt | None = Field(default=None, exclude_if=_is_none)
    """For `keep`: both sides are rounded down to a multiple of this."""
    padding: int | None = Field(default=None, ge=0, le=255, exclude_if=_is_none)
    """The grey level of padding. Default: the mean colour for `contain` and `keep`, else black."""
    crop: PositiveInt | tuple[PositiveInt, PositiveInt] | None = None
    """A side, or [height, width]. Default: the input's size."""
    crop_offset: Literal["nearest", "down"] = "nearest"
    """How half a pixel of margin is rounded: as torchvision does, or as transformers does."""
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos"] = "bilinear"
    """The filter of the resize."""
    mean: tuple[float, ...] = (0.0,)
    """Subtracted after scaling to 0..1: one value for each channel, or one for all."""
    std: tuple[PositiveFloat, ...] = (1.0,)
    """What the result is then divided by, in the same form."""

    @field_validator("mean", "std", mode="before", json_schema_input_type=float | list[float])
    @classmethod
    def _one_for_all_channels(cls, value: Any) -> Any:
        return (value,) if isinstance(value, int | float) else value
