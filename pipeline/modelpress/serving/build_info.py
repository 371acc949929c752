"""`build.json`: all that a build folder needs in order to stand alone."""

from pathlib import Path
from typing import Any, Literal, TypeAlias

from pydantic import BaseModel

from modelpress.files.versioned_json import read_document
from modelpress.serving.input_checks import InputChecks
from modelpress.serving.specs import TensorSpec

FORMAT = 1
FILE = "build.json"

Precision: TypeAlias = Literal["fp32", "fp16", "bf16", "int8", "int4"]
Verdict: TypeAlias = Literal["passed", "missed", "failed", "unchecked"]


class LayerSummary(BaseModel):
    name: str
    ops: list[str] = []
    output: str = ""
    parameters: int = 0
    macs: int = 0


class OldestRuntime(BaseModel):
    """The oldest release of a runtime that has all that a build's files use."""

    package: str
    """The runtime's name for pip, such as `onnxruntime`."""
    version: str
    """That release, as pip writes it."""
    because: str
    """What in the files needs it, such as `opset 21`."""


class BuildInfo(BaseModel):
    """A build's `build.json`: what it takes and gives, and how to run it."""

    format: int = FORMAT
    """The version of this file's layout."""
    target: str
    """The name of the `Runtime` that runs it."""
    precision: Precision
    """What its weights are stored or computed in."""
    release: str | None = None
    """The version of modelpress that wrote the build."""
    oldest_runtime: OldestRuntime | None = None
    """None if the target does not say."""
    source: str | None = None
    """The hash of the source's weights, as in the manifest."""
    verdict: Verdict | None = None
    """As in its run's manifest, so that it stays known in a copy. Earlier releases wrote none."""
    checksums: dict[str, str] = {}
    """The SHA-256 of each other file, by its path in the folder."""
    inputs: list[TensorSpec]
    """In the order of a call's arguments."""
    outputs: list[TensorSpec]
    """In the order of a call's results."""
    dims: dict[str, int] = {}
    """The size at which each dynamic dimension was captured."""
    preprocess: dict[str, Any] | str | None = None
    """The fields of the model's `Preprocess`, or the `file.py:function` that stands for it."""
    labels: list[str] | None = None
    """The class names, by index."""
    task: dict[str, Any] | None = None
    """The model's task, if it has one: `uses`, and all of its options."""
    assumes: list[Literal["vnni"]] = []
    """What an x86 CPU must have for the build to be accurate."""
    input_checks: InputChecks = InputChecks()
    """The inputs that a call refuses: indices outside their tables, and NaN."""
    details: dict[str, Any] = {}
    """Whatever else the target's runtime needs to know."""
    layers: list[LayerSummary] = []
    """Of the graph that the build was written from."""

    def write(self, folder: Path) -> None:
        """Write `build.json` into the folder."""
        # The verdict comes after the build's size is measured, and must not change it.
        padding = " " * (len("unchecked") - len(self.verdict or "unchecked"))
        (folder / FILE).write_text(f"{self.model_dump_json(indent=1)}{padding}\n", encoding="utf-8")

    @classmethod
    def read(cls, folder: Path) -> "BuildInfo":
        """Read a build folder's `build.json`, or raise `InputError`."""
        way_out = "Give a whole build folder, such as artifacts/resnet50/latest/onnx-int8."
        return read_document(cls, folder / FILE, FORMAT, way_out)
