"""`build.json`: all that a build folder needs in order to stand alone."""

from pathlib import Path
from typing import Any, Literal, TypeAlias

from pydantic import BaseModel, ValidationError

from modelpress.errors import InputError
from modelpress.sources.model_options import TensorSpec

FORMAT = 1
FILE = "build.json"

Precision: TypeAlias = Literal["fp32", "fp16", "bf16", "int8"]


class BuildInfo(BaseModel):
    format: int = FORMAT
    target: str
    precision: Precision
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    dims: dict[str, int] = {}
    """The size at which each dynamic dimension was captured."""
    preprocess: dict[str, Any] | str | None = None
    labels: list[str] | None = None
    details: dict[str, Any] = {}
    """Whatever else the target's runtime needs to know."""

    def write(self, folder: Path) -> None:
        (folder / FILE).write_text(self.model_dump_json(indent=1) + "\n", encoding="utf-8")

    @classmethod
    def read(cls, folder: Path) -> "BuildInfo":
        path = folder / FILE
        try:
            info = cls.model_validate_json(path.read_text(encoding="utf-8-sig"))
        except OSError as error:
            raise InputError(
                f"cannot read {path}: {error.strerror}. Give the folder of one build, such as "
                "artifacts/resnet50/latest/onnx-int8."
            ) from error
        except UnicodeError as error:
            raise InputError(f"{path} is not UTF-8 text. Build it again.") from error
        except ValidationError as error:
            first = error.errors()[0]
            cause = ": ".join([*map(str, first["loc"]), first["msg"]])
            raise InputError(f"{path} is damaged ({cause}). Build it again.") from error
        if info.format != FORMAT:
            raise InputError(
                f"{path} has build format {info.format}, and this release reads format {FORMAT}. "
                "Upgrade modelpress."
            )
        return info
