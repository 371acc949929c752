"""Reading our versioned JSON files."""

from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from modelpress.errors import InputError

Document = TypeVar("Document", bound=BaseModel)


class _Versioned(BaseModel):
    format: int


def read_document(kind: type[Document], path: Path, format: int, way_out: str) -> Document:
    """Read a file of the given format, or raise an `InputError` that ends with `way_out`."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        found = _Versioned.model_validate_json(text).format
        if found != format:
            raise InputError(
                f"{path} has format {found}, and this release reads format {format}. "
                "Upgrade modelpress."
            )
        return kind.model_validate_json(text)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. {way_out}") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. {way_out}") from error
    except ValidationError as error:
        first = error.errors()[0]
        cause = ": ".join([*map(str, first["loc"]), first["msg"]])
        raise InputError(f"{path} is damaged ({cause}). {way_out}") from error
