"""`manifest.json`: the record of one run."""

from pathlib import Path
from typing import Any, Literal, TypeAlias

from pydantic import BaseModel, Field

from modelpress.files.atomic_writes import write_atomically
from modelpress.files.versioned_json import read_document
from modelpress.host.metric_catalog import MetricCatalog, installed_metrics
from modelpress.host.metrics import Metric
from modelpress.results.examples.records import FILE as EXAMPLES_FILE
from modelpress.results.examples.records import Examples
from modelpress.serving.build_info import OldestRuntime

FORMAT = 1
FILE = "manifest.json"

Status: TypeAlias = Literal["passed", "missed", "failed"]


class SourceRecord(BaseModel):
    metrics: dict[str, float] = {}
    weights: str = ""
    """A hash of the parameters and buffers."""


class SplitRecord(BaseModel):
    samples: int
    digest: str


class ClassDrop(BaseModel):
    label: str
    samples: int
    """How many evaluation samples its figures rest on."""
    source: float
    build: float


class ClassDrops(BaseModel):
    """The classes in which a build lost most against its source."""

    metric: str
    """The metric that is compared."""
    classes: list[ClassDrop] = []
    """The largest loss first. Each has `label`, `samples`, and the figures `source` and `build`."""
    min_samples: int
    """How many samples a class needs to be listed."""
    too_rare: int = 0
    """How many classes lost, and have fewer."""


class BuildRecord(BaseModel):
    target: str
    precision: str
    oldest_runtime: OldestRuntime | None = None
    files: list[str]
    """Relative to the manifest's directory."""
    metrics: dict[str, float] = {}
    """Finite numbers only: a metric that came out as NaN or infinity is a miss instead."""
    standard_errors: dict[str, float] = {}
    """Of the metrics that are means over the evaluation samples."""
    layers: dict[str, dict[str, float]] = {}
    """`error` and `time_ms`, each by module path."""
    misses: list[str] = []
    """What validation found wrong."""
    verdict: Literal["passed", "missed", "failed", "unchecked"] = "unchecked"
    route: str | None = None
    """How the runtime ran it for the last stage that measured it, if the runtime says."""
    class_drops: ClassDrops | None = None


class StageRecord(BaseModel):
    id: str
    uses: str
    cached: bool = False
    seconds: float = 0.0
    error: str | None = None
    warnings: list[str] = []
    facts: dict[str, Any] = {}
    """What the stage decided, such as the layers that it kept in float."""
    curves: dict[str, list[tuple[int, float]]] = {}
    """Steps and values, by name."""

    def listed_facts(self) -> dict[str, list[Any]]:
        """The facts that can be said in a line, each as a list of plain values under its title."""
        lists = {name: x if isinstance(x, list) else [x] for name, x in self.facts.items()}
        return {
            name.replace("_", " "): items
            for name, items in lists.items()
            if not any(isinstance(item, list | dict) for item in items)
        }


class GateRecord(BaseModel):
    metric: str
    build: str | None
    """None when no build was made that the gate could judge."""
    value: float | None
    outcome: Literal["passed", "missed", "skipped"]
    reason: str = ""
    """The outcome in words: `0.31 is above the maximum 0.1`."""


class Environment(BaseModel):
    python: str
    platform: str
    cpu: str
    """The model, and the instruction sets that decide speed. Equal for like CPUs."""
    cores: int
    packages: dict[str, str]


class Baseline(BaseModel):
    """The last passing run of the same name."""

    run_id: str
    cpu: str
    builds: dict[str, dict[str, float]]
    """Metrics by build id."""


class MlflowRecord(BaseModel):
    tracking_uri: str | None = None
    """Without credentials."""
    run_id: str | None = None
    """None until the whole run is logged: `deploy sync` looks for such manifests."""
    registered: str | None = None
    """The registered model version, such as `models:/resnet50/3`."""


class Manifest(BaseModel):
    """The record of one run, as in its `manifest.json`."""

    format: int = FORMAT
    """The version of this file's layout."""
    status: Status
    """`missed` if a gate or validation missed, and `failed` if a stage did."""
    directory: str
    """The run's folder, as an absolute path."""
    name: str
    """The recipe's name."""
    run_id: str
    """The start time and a random suffix. It names the run's folder."""
    started: str
    """ISO 8601, in UTC."""
    seconds: float
    """How long the run took."""
    recipe: dict[str, Any]
    """As it was read, with the overrides applied."""
    source: SourceRecord
    """The source model's metrics, and the hash of its weights."""
    data: dict[str, SplitRecord] = {}
    """The size and the hash of each split, by name."""
    builds: dict[str, BuildRecord]
    """Each build's files, metrics and verdict, by id."""
    stages: list[StageRecord]
    """In the order in which they ran."""
    gates: list[GateRecord]
    """One for each gate and each build that it covers."""
    warnings: list[str] = []
    """Those that belong to no stage."""
    environment: Environment
    """The machine, and the versions of Python and the libraries."""
    baseline: Baseline | None = None
    """The last passing run of the same name, if there is one."""
    mlflow: MlflowRecord = MlflowRecord()
    """Where the run is logged, and what it registered."""
    metrics: dict[str, Metric] | None = None
    """The declarations of the metrics that occur, so that reports need none of their plugins."""
    examples: Examples = Field(default_factory=Examples, exclude=True, repr=False)
    """The samples on which each build departs most. They are the user's photos and texts, so they
    are left out of every dump, and kept in `examples.json` beside `manifest.json`."""

    def catalog(self) -> MetricCatalog:
        """A manifest from before metrics were declared goes by the installed declarations."""
        return installed_metrics() if self.metrics is None else MetricCatalog(self.metrics)

    def write(self, folder: Path) -> None:
        """Write `manifest.json` into the folder, atomically, after any `examples.json`."""
        if self.examples.builds:
            write_atomically(folder / EXAMPLES_FILE, self.examples.model_dump_json() + "\n")
        write_atomically(folder / FILE, self.model_dump_json(indent=1) + "\n")

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        """Read a run folder's `manifest.json` and any `examples.json`, or raise `InputError`."""
        manifest = read_document(cls, folder / FILE, FORMAT, "Give the folder of a finished run.")
        if (path := folder / EXAMPLES_FILE).is_file():
            way_out = "Delete it: only the report's pictures are lost."
            manifest.examples = read_document(Examples, path, FORMAT, way_out)
        return manifest
