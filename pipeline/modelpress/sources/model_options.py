"""The keys that every model source takes."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
)

from modelpress.errors import describe
from modelpress.options import Options, resolve_path
from modelpress.sources.code import Code


def _check_shape(shape: Any) -> Any:
    if not isinstance(shape, list | tuple) or not all(
        (type(dim) is int and dim > 0) or (isinstance(dim, str) and dim.isidentifier())
        for dim in shape
    ):
        raise ValueError(
            f"{shape!r} is not a shape. Give a list of positive sizes and names of dynamic "
            "dimensions, such as [batch, 3, 224, 224]"
        )
    return shape


class TensorSpec(Options):
    """An input or output."""

    name: str = ""
    shape: tuple[int | str | None, ...]
    """A string is a dynamic dimension. In an output, None is a size known only after running."""
    dtype: Literal[
        "float32", "float64", "float16", "int64", "int32", "int16", "int8", "uint8", "bool"
    ] = "float32"


class Preprocess(Options):
    """How an image becomes an input: resize, centre crop, scale to 0..1, normalize."""

    resize: PositiveInt | tuple[PositiveInt, PositiveInt] | None = None
    """The shorter side, or [height, width]. Default: just enough to cover the crop."""
    fit: Literal["stretch", "cover", "contain"] = "stretch"
    """How an image meets a `resize` of [height, width]. `contain` pads it with the mean colour."""
    crop: PositiveInt | tuple[PositiveInt, PositiveInt] | None = None
    """A side, or [height, width]. Default: the input's size."""
    crop_offset: Literal["nearest", "down"] = "nearest"
    """How half a pixel of margin is rounded: as torchvision does, or as transformers does."""
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos"] = "bilinear"
    mean: tuple[float, ...] = (0.0,)
    std: tuple[PositiveFloat, ...] = (1.0,)

    @field_validator("mean", "std", mode="before", json_schema_input_type=float | list[float])
    @classmethod
    def _one_for_all_channels(cls, value: Any) -> Any:
        return (value,) if isinstance(value, int | float) else value


def _read_inputs(value: Any) -> Any:
    if not isinstance(value, list | tuple) or not value:
        raise ValueError("expected a list with a shape for each input, such as [[1, 3, 224, 224]]")
    if all(isinstance(item, int | str) for item in value):
        value = [value]
    entries = [item if isinstance(item, dict | TensorSpec) else {"shape": item} for item in value]
    for entry in entries:
        if isinstance(entry, dict) and "shape" in entry:
            _check_shape(entry["shape"])
    return entries


def _read_labels(value: Any, info: ValidationInfo) -> Any:
    if not isinstance(value, str | Path):
        return [str(item) for item in value] if isinstance(value, list) else value
    path = resolve_path(value, value, info)
    try:
        lines = path.read_text(encoding="utf-8-sig").strip().splitlines()
    except (OSError, UnicodeError) as error:
        raise ValueError(f"cannot read {path} as UTF-8 text ({describe(error)})") from error
    names = [line.strip() for line in lines]
    if not names or "" in names:
        raise ValueError(f"{path} needs one class name on each line, and no empty line among them")
    return names


_TYPED_INPUTS = list[TensorSpec | list[int | str]] | list[int | str]


class ModelOptions(Options):
    inputs: (
        Annotated[tuple[TensorSpec, ...], BeforeValidator(_read_inputs, _TYPED_INPUTS)] | None
    ) = None
    """For each input a shape, or a mapping of `name`, `shape` and `dtype`."""
    dims: dict[str, PositiveInt] = {}  # noqa: RUF012 - pydantic copies defaults
    """The size at which to capture each dynamic dimension."""
    preprocess: Preprocess | Code | None = None
    """Settings for images, or a function from one raw sample to its array."""
    labels: (
        Annotated[tuple[str, ...], BeforeValidator(_read_labels, list[str | int] | Path)] | None
    ) = None
    """The class names in order, as a list or a file with one per line."""

    @field_validator("preprocess", mode="plain", json_schema_input_type=Preprocess | str | None)
    @classmethod
    def _settings_or_function(cls, value: Any, info: ValidationInfo) -> Any:
        # Choosing by type gives one clear error, where a union gives one per member.
        if isinstance(value, str | Code):
            return Code.parse(value, info)
        return None if value is None else Preprocess.model_validate(value)
