"""The keys that every model source takes."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    BeforeValidator,
    PlainValidator,
    PositiveInt,
    TypeAdapter,
    ValidationInfo,
    field_validator,
)

from modelpress.errors import describe
from modelpress.options import Options, RecipePath, resolve_path
from modelpress.serving.specs import Preprocess, TensorSpec
from modelpress.sources.code import Code
from modelpress.sources.task_choice import TaskEntry, read_task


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


def _read_outputs(value: Any) -> Any:
    names = [value] if isinstance(value, str) else value
    if isinstance(names, list) and (not names or len(set(map(str, names))) < len(names)):
        raise ValueError("expected the names of one or more outputs, each once")
    return names


def _read_example(value: Any, info: ValidationInfo) -> Any:
    if isinstance(value, Path) or str(value).lower().endswith(".npz"):
        return TypeAdapter(RecipePath).validate_python(value, context=info.context)
    if value is not None and ":" not in str(value):
        raise ValueError(f"expected file.py:function or an .npz file, not {value!r}")
    return None if value is None else Code.parse(value, info)


_TYPED_INPUTS = list[TensorSpec | list[int | str]] | list[int | str]


class ModelOptions(Options):
    """The base of a model source's options. Each key overrides what the source fills in."""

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
    task: Annotated[TaskEntry | None, PlainValidator(read_task, str | TaskEntry | None)] = None
    """What the inputs and outputs mean: a task's name, or a mapping of `uses` and its options."""
    outputs: Annotated[tuple[str, ...], BeforeValidator(_read_outputs, list[str] | str)] | None = (
        None
    )
    """The outputs to keep, by name and in this order. `deploy inspect` lists them."""
    example: Annotated[Code | Path | None, PlainValidator(_read_example, str | None)] = None
    """One batch of inputs that the model accepts, to use in place of random ones: a function that
    returns it (`file.py:function`), or an `.npz` file."""

    @field_validator("preprocess", mode="plain", json_schema_input_type=Preprocess | str | None)
    @classmethod
    def _settings_or_function(cls, value: Any, info: ValidationInfo) -> Any:
        # Choosing by type gives one clear error, where a union gives one per member.
        if isinstance(value, str | Code):
            return Code.parse(value, info)
        return None if value is None else Preprocess.model_validate(value)
