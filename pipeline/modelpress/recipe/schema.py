"""The keys of a recipe that belong to the host. All others are some plugin's options."""

import re
import unicodedata
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    field_validator,
    model_validator,
)

from modelpress.options import Options, one_or_many

VERSION = 1

_NAME = re.compile(r"\w[\w .+-]*")
_TAKEN = re.compile(r"(manifest|examples)\.json|report\.html|summary\.md|junit\.xml|readme\.md")


def _folder_name(name: str) -> str:
    # Many scripts, and macOS's spelling of é, write a letter with combining marks.
    letters = "".join("a" if unicodedata.category(c).startswith("M") else c for c in name)
    if not _NAME.fullmatch(letters) or len(name.encode()) > 100:
        raise ValueError(
            f"{name!r:.110} cannot name a folder. Start with a letter or digit, and use at most "
            "100 letters, digits, spaces and . _ + -"
        )
    if _TAKEN.fullmatch(name.lower()):
        raise ValueError(f"'{name}' is the name of one of modelpress's own files. Choose another")
    return name


def _as_text(value: Any) -> Any:
    return str(value) if type(value) in (int, float) else value


Text = Annotated[str, BeforeValidator(_as_text, json_schema_input_type=str | float)]
FolderName = Annotated[Text, AfterValidator(_folder_name)]
Ids = Annotated[tuple[Text, ...], Field(min_length=1), one_or_many(Text)]
Count = Annotated[int, Field(strict=True, ge=0)]


class Entry(Options):
    """Names a plugin's stage or source. The keys not declared here are its options."""

    model_config = ConfigDict(extra="allow")

    uses: str
    """The name of a stage or a source, as `deploy plugins list` shows it."""

    @model_validator(mode="before")
    @classmethod
    def _name_alone(cls, value: Any) -> Any:
        return {"uses": value} if isinstance(value, str) else value

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class StageEntry(Entry):
    id: FolderName | None = None
    """Names the stage's output, and its build's folder. Default: the `uses` name."""
    source: Ids | None = Field(None, alias="from")
    """The earlier stage whose output it takes. Default: the latest one of the right kind."""
    cache: bool = True
    """Whether an earlier run's result may be used."""


class DataEntry(Entry):
    calibration: Count | dict[str, Any] | None = None
    """How many samples to calibrate on, or the options of a separate source."""
    tuning: Count | dict[str, Any] | None = None
    """The same, for choices between candidates."""
    train: Count | dict[str, Any] | None = None
    """The same, for training."""


class Gate(Options):
    metric: str
    """The name of the metric that it bounds."""
    min: FiniteFloat | None = None
    """The lowest value that passes."""
    max: FiniteFloat | None = None
    """The highest value that passes."""
    max_regression: Annotated[FiniteFloat, Field(ge=0)] | str | None = None
    """How much worse than in the last passing run: in the metric's unit, or such as `5%`."""
    better: Literal["higher", "lower"] | None = None
    """Which way is better, for `max_regression` on a metric that no plugin declares."""
    builds: Ids | None = None
    """Default: all."""
    optional: bool = False
    """Whether the gate is skipped, and not missed, when its metric was not measured."""

    @field_validator("max_regression")
    @classmethod
    def _percentage(cls, value: Any) -> Any:
        if isinstance(value, str) and not re.fullmatch(r"\d+(\.\d+)? ?%", value):
            raise ValueError(f"expected a number or a percentage such as 5%, not {value!r}")
        return value

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if self.min is None and self.max is None and self.max_regression is None:
            raise ValueError("it has no bound. Give min, max or max_regression")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"its min {self.min} is above its max {self.max}")
        return self


class Registration(Options):
    build: Text
    """The id of the build to put in MLflow's model registry when the run passes."""
    name: Annotated[Text, Field(pattern=r"^[^/:@]+$")] | None = None
    """The registered model. Default: the recipe's name."""
    alias: Annotated[Text, Field(pattern=r"^[A-Za-z0-9_-]+$")] | None = None
    """An alias to move to the new version, such as `champion`."""

    @field_validator("alias")
    @classmethod
    def _not_reserved(cls, alias: str | None) -> str | None:
        if alias and re.fullmatch(r"latest|v\d+", alias, re.IGNORECASE):
            raise ValueError(f"MLflow reserves the alias '{alias}'. Use one such as 'champion'")
        return alias


class Recipe(Options):
    version: int = VERSION
    """The version of the recipe format."""
    name: FolderName
    """Names the folder of the runs, and the MLflow experiment."""
    model: Entry
    """The model's source, and that source's options."""
    data: DataEntry | None = None
    """The samples' source, its options, and the sizes of the splits."""
    stages: list[StageEntry] = Field(min_length=1)
    """The steps, in the order in which they run."""
    gates: list[Gate] | None = None
    """Bounds on the builds' metrics. A run that misses one exits with 1."""
    registration: Registration | None = Field(None, alias="register")
    """The build to register when the run passes."""

    @model_validator(mode="before")
    @classmethod
    def _known_version(cls, data: Any) -> Any:
        if str(data.get("version", VERSION)) not in (f"{VERSION}", f"{VERSION}.0"):
            raise ValueError(
                f"it has version {data['version']!r}, and this release reads version {VERSION}. "
                "Correct it, or upgrade modelpress"
            )
        # Keys that start with x- are a place for anchors.
        return {key: value for key, value in data.items() if not key.startswith("x-")}
