"""The base of every options model, and paths as recipes write them."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationInfo


class Options(BaseModel):
    """Typed options. An unknown key is an error, and a field's docstring is its documentation."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)


class CommandLineText(str):
    """A string that came from `--set`: as a path, it starts at the working directory."""


def resolve_path(text: str | Path, source: Any, info: ValidationInfo) -> Path:
    """Make a path absolute. `source` is the option's raw value, which knows where it was typed."""
    if len(str(text)) > 4096 or any(len(part) > 255 for part in Path(text).parts):
        raise ValueError(f"{str(text)!r:.80}... is longer than a path can be. Correct it")
    recipe_folder = (info.context or {}).get("folder")
    base = Path.cwd() if isinstance(source, CommandLineText) else recipe_folder or Path.cwd()
    return (base / Path(text).expanduser()).resolve()


def _existing_path(value: Any, info: ValidationInfo) -> Path:
    if not isinstance(value, str | Path) or not str(value):
        raise ValueError(
            f"expected a path, not {value!r}. Start one that looks like a number with ./"
        )
    path = resolve_path(value, value, info)
    if not path.exists():
        raise ValueError(
            f"{path} does not exist. Paths in a recipe start at the recipe's folder, "
            "and paths in --set at the working directory"
        )
    return path


RecipePath = Annotated[Path, BeforeValidator(_existing_path)]
"""A file or folder that must exist. In a stage's options, its content is part of the cache key."""


def one_or_many(item: Any) -> BeforeValidator:
    """For `Annotated[tuple[item, ...], ...]`: let a recipe leave out the brackets of one item."""
    return BeforeValidator(
        lambda value: value if isinstance(value, list | tuple) else [value],
        json_schema_input_type=item | list[item],
    )
