"""`examples.json`: the part of a run's record that holds the user's photos and texts."""

import hashlib
from typing import Annotated, TypeAlias

from pydantic import BaseModel, Field, FiniteFloat

FILE = "examples.json"

Base64: TypeAlias = Annotated[str, Field(pattern=r"^[A-Za-z0-9+/]*={0,2}$")]
Colour: TypeAlias = Annotated[str, Field(pattern=r"^#[0-9a-f]{6}$")]
Share: TypeAlias = Annotated[float, Field(ge=0, le=1)]
Side: TypeAlias = Annotated[int, Field(ge=1, le=10_000)]


class Picture(BaseModel):
    data: Base64
    """A JPEG for a photo, and a PNG for a mask."""
    width: Side
    height: Side


class Sample(BaseModel):
    index: int
    """Its position in the data source, from 0."""
    name: str = ""
    """A photo's file and folder."""
    photo: Picture | None = None
    texts: list[str] = []
    label: str = ""
    """Its class, if the data gives one."""


class Item(BaseModel):
    """A class, a box, an entity or an answer."""

    label: str
    score: FiniteFloat | None = None
    differs: bool = False
    """Whether the other side lacks it."""
    box: tuple[Share, Share, Share, Share] | None = None
    """Left, top, right and bottom, as shares of the photo."""


class Piece(BaseModel):
    """A stretch of a text."""

    text: str
    mark: Item | None = None


class Result(BaseModel):
    """What the source or a build made of a sample."""

    items: list[Item] = []
    pieces: list[Piece] = []
    """The sample's last text, with the entities or the answer marked."""
    mask: Picture | None = None
    text: str = ""


class MaskClass(BaseModel):
    label: str
    colour: Colour
    source: Share
    """The share of the pixels that the source gives it."""
    build: Share


class Example(BaseModel):
    """How one build departs from the source on one sample."""

    metric: str | None = None
    """The task's fidelity, or None for the largest difference between the outputs."""
    figure: FiniteFloat = 0.0
    source: Result | None = None
    build: Result | None = None
    difference: Result | None = None
    """The pixels in which two masks differ."""
    legend: list[MaskClass] = []


class Examples(BaseModel):
    format: int = 1
    samples: dict[str, Sample] = {}
    """By a hash, so that each is stored once, however many builds show it."""
    builds: dict[str, dict[str, Example]] = {}
    """By build id, and then by the sample's hash, the worst first."""

    def add(self, build: str, sample: Sample, example: Example) -> None:
        key = hashlib.sha256(sample.model_dump_json().encode()).hexdigest()[:12]
        self.samples[key] = sample
        self.builds.setdefault(build, {})[key] = example

    def of(self, build: str) -> list[tuple[Sample, Example]]:
        examples = self.builds.get(build, {}).items()
        return [(self.samples[key], example) for key, example in examples if key in self.samples]
