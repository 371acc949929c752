"""What a running stage can ask of the host, and what a measuring stage gives back."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from pydantic import BaseModel

from modelpress.errors import StageError
from modelpress.results.examples.records import Examples
from modelpress.results.manifest import ClassDrops
from modelpress.runner.stages.shared import SharedResults
from modelpress.sources.task_handler import TaskHandler, task_of

if TYPE_CHECKING:
    from modelpress.builds.build import Build
    from modelpress.builds.worker import Worker
    from modelpress.sources.abstract_model import AbstractModel
    from modelpress.sources.samples import Split

T = TypeVar("T")


def _no_progress(items: Iterable[T], description: str, total: int | None) -> Iterator[T]:
    return iter(items)


def _no_source(threads: int | None) -> Worker:
    raise StageError("the source can be started in a worker only within a recipe's run.")


@dataclass(frozen=True)
class Outcome:
    """The result of `Subplans.run`. The builds' folders last until the run ends."""

    builds: dict[str, Build]
    """By build id."""
    metrics: dict[str, dict[str, float]]
    """By build id, and then by name."""
    problems: list[str]
    """Stages' errors and validation's misses."""
    cached: list[str]
    """The ids of the stages that came from the cache."""


class Subplans(Protocol):
    """Runs stages, written as in a recipe, on the graph that a stage was given.

    They are evaluated on the tuning samples and share the cache. It can be pickled, and used on
    any machine that sees the same files.
    """

    graph_id: str
    """What `from` calls that graph."""

    def run(self, stages: Sequence[Mapping[str, Any]]) -> Outcome:
        """Run these stages. A stage that fails is one of the outcome's `problems`."""

    def recipe(self, stages: Sequence[Mapping[str, Any]]) -> str:
        """A whole recipe, as YAML, that ends with these stages."""


@dataclass
class Context:
    """What the host gives a running stage, and where the stage leaves notes for the user."""

    folder: Path
    """An empty folder for the stage's files. It is moved afterwards: store no path to it."""
    model: AbstractModel | None = None
    """The source, for a stage that takes the model or builds, or declares `needs_model`."""
    splits: Mapping[str, Split] = field(default_factory=dict)
    """The splits that the stage declared, as far as the recipe has data."""
    store: Path | None = None
    """A folder that the stage keeps from run to run, for timings that belong to this machine."""
    checkpoints: Path | None = None
    """A folder that outlasts an interrupted run, and is offered again for exactly the same work."""
    subplans: Subplans | None = None
    """For a stage that declares `runs_stages`."""
    warnings: list[str] = field(default_factory=list)
    """What `warn` was given."""
    curves: dict[str, list[tuple[int, float]]] = field(default_factory=dict)
    """The steps and values that `record` was given, by curve."""
    facts: dict[str, Any] = field(default_factory=dict)
    """What the stage decided, as plain data. It is shown, and kept in the manifest."""
    progress: Callable[[Iterable[Any], str, int | None], Iterator[Any]] = _no_progress
    """What `track` calls."""
    start_source: Callable[[int | None], Worker] = _no_source
    """Given a number of threads, load the source in a worker that `interleave` can time."""
    metadata: Mapping[str, str] = field(default_factory=dict)
    """For a target to put in its files: the model's `labels`, `preprocess` and `task`, as JSON."""
    shared: SharedResults = field(default_factory=SharedResults)
    """What the stages of a run have worked out, for later ones that need the same."""

    @cached_property
    def task(self) -> TaskHandler:
        """The model's task. It knows the class names only where `model` is given too."""
        return task_of(self.model)

    def warn(self, message: str) -> None:
        """Tell the user, in this run and in every one that takes the stage from the cache."""
        self.warnings.append(message)

    def record(self, curve: str, step: int, value: float) -> None:
        """Add a point to a curve, which goes into the manifest and MLflow."""
        if math.isfinite(value):
            self.curves.setdefault(curve, []).append((step, float(value)))

    def track(self, items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
        """Iterate with a progress bar."""
        return self.progress(items, description, total)


class BuildFindings(BaseModel):
    """What a measuring stage found out about one build."""

    metrics: dict[str, float] = {}
    """By name. The stage declares each in `Stage.metrics`."""
    standard_errors: dict[str, float] = {}
    """Of the metrics that are means over samples. A gate too close to call gets a warning."""
    layers: dict[str, dict[str, float]] = {}
    """A figure by module path, under the figure's name: `error` or `time_ms`."""
    misses: list[str] = []
    """Why the build is wrong. Any makes the run exit with 1."""
    error: str | None = None
    """Why the build could not be measured. It fails the stage, and other builds' findings stay."""
    route: str | None = None
    """How the runtime ran the build while it was measured: `worker.call("route")`."""
    class_drops: ClassDrops | None = None
    """The classes in which it lost most."""


class Findings(BaseModel):
    """What a stage that takes builds returns."""

    source: dict[str, float] = {}
    """The source's own metrics."""
    builds: dict[str, BuildFindings] = {}
    """By build id."""
    examples: Examples = Examples()
    """Samples for the report. Call `add(build_id, *example_of(...))` for each, the worst first."""

    def finite(self) -> Findings:
        """The same, with a miss in place of each of a build's metrics that is NaN or infinite."""

        def kept(figures: dict[str, float]) -> dict[str, float]:
            return {name: value for name, value in figures.items() if math.isfinite(value)}

        builds = {}
        for id, found in self.builds.items():
            lost = [f"{k} is {v}." for k, v in found.metrics.items() if not math.isfinite(v)]
            builds[id] = BuildFindings(
                metrics=kept(found.metrics),
                standard_errors=kept(found.standard_errors),
                layers={name: kept(figures) for name, figures in found.layers.items()},
                misses=found.misses or lost,
                error=found.error,
                route=found.route,
                class_drops=found.class_drops,
            )
        return Findings(source=kept(self.source), builds=builds, examples=self.examples)
