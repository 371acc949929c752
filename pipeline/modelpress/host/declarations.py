"""What plugins register. Implementations are `"module:function"` strings, imported on use."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from modelpress.options import Options

SplitName: TypeAlias = Literal["calibration", "tuning", "train", "evaluation"]

_FLOWS = (("model", "graph"), ("graph", "graph"), ("graph", "build"), ("builds", "metrics"))


@dataclass(frozen=True, kw_only=True)
class Declaration:
    """What every kind of declaration has."""

    name: str
    """What a recipe or a build calls it."""
    summary: str = ""
    """One line, for `deploy plugins`."""
    packages: tuple[str, ...] = ()
    """The distributions that it needs and whose versions affect its result."""


@dataclass(frozen=True, kw_only=True)
class Stage(Declaration):
    """A step of a recipe: `run(what it takes, options, context)` returns what it gives.

    It leads from model to graph, graph to graph, graph to build, or builds to metrics.
    """

    takes: Literal["model", "graph", "builds"]
    """An `AbstractModel`, its own copy of a `Graph`, or a list of every earlier `Build`."""
    gives: Literal["graph", "build", "metrics"]
    """A `Graph`, a `Written` that describes the files it put in `context.folder`, or `Findings`."""
    run: str
    """The function, as `"module:function"`."""
    options: type[Options] = Options
    """Its own keys in a recipe."""
    splits: tuple[SplitName, ...] = ()
    """The samples that it may read. Their content is part of its cache key."""
    needs_data: bool = False
    """Whether a recipe without `data` is refused."""
    needs_model: bool = False
    """Whether a stage that takes a graph reads `context.model` too."""
    runs_stages: bool = False
    """Whether a stage that takes a graph uses `context.subplans`. It then gets a tuning split."""
    metrics: tuple[str, ...] | Callable[[Any], Iterable[str]] = ()
    """The metrics that it can measure, or a function of its options that names them, so that a
    misspelt gate is found before any work."""
    cacheable: bool = True
    """False for a stage that measures time, and so must always run."""
    zero_points: bool = False
    """Whether a target heeds `QuantizedWeight.zero_point`. If not, the host refuses such graphs."""
    recommended: bool = False
    """Whether an importer or a target suits nearly every model. Errors then offer it by name."""
    suffixes: tuple[str, ...] = ()
    """The model files for which `deploy inspect` prefers this importer, such as `.pt2`."""
    storage_only: bool = False
    """Whether it heeds `QuantizedWeight.storage_only`, and takes integer embedding tables. If not,
    a target is given those weights in float, and another stage's result is marked as before."""
    can_build: str | None = None
    """For a recommended target that lacks some ops: a `"module:function"` from a graph to whether
    the target can express it. A refusal offers the target only if so."""
    side_by_side: bool | Callable[[Any], bool] = False
    """Whether a target may run beside its like, or a function of its options that says so. It must
    time nothing, and may run in a fork, with one thread for torch."""

    def __post_init__(self) -> None:
        if (self.takes, self.gives) not in _FLOWS:
            flows = ", ".join(f"{takes} to {gives}" for takes, gives in _FLOWS)
            raise ValueError(f"the stage '{self.name}' must lead from one of: {flows}")

    @property
    def reads_model(self) -> bool:
        """Whether it gets `context.model`, and the source is part of its cache key."""
        return self.takes != "graph" or self.needs_model

    def runs_beside(self, options: Options) -> bool:
        """`side_by_side`, with these options. Other stages than targets use all cores alone."""
        declared = self.side_by_side(options) if callable(self.side_by_side) else self.side_by_side
        return declared and self.gives == "build"

    def metric_names(self, options: Options) -> list[str]:
        """The metrics that it can measure with these options."""
        return list(self.metrics(options) if callable(self.metrics) else self.metrics)


@dataclass(frozen=True, kw_only=True)
class ModelSource(Declaration):
    """`load(options)` returns a `Model`, or an instance of another `AbstractModel`."""

    load: str
    """The function, as `"module:function"`."""
    options: type[Options]
    """The keys of a recipe's `model`: a subclass of `ModelOptions`."""
    opens_files: bool = False
    """Whether it loads a saved model from the option `path`, as `deploy inspect FILE` needs."""


@dataclass(frozen=True, kw_only=True)
class DataSource(Declaration):
    """`load(options, model)` returns `Samples` in the form that the model takes."""

    load: str
    """The function, as `"module:function"`."""
    options: type[Options] = Options
    """Its own keys in a recipe's `data`."""


@dataclass(frozen=True, kw_only=True)
class Runtime(Declaration):
    """Runs the builds of one target. Each function starts with `(folder, info: BuildInfo)`."""

    load: str
    """`load(folder, info, threads)` returns a callable from NumPy arrays to a list of them. If the
    runtime has several ways to run a build, the callable's attribute `route` says which and why.
    If the build has a cache, its attribute `decoder(*encoder_inputs)` returns a new `Step`."""
    probe: str | None = None
    """`probe(folder, info, inputs)` returns the intermediate values that the runtime computed, by
    the names, shapes and dtypes they have in `Written.graph`; fused-away values may be missing."""
    profile: str | None = None
    """`profile(folder, info, inputs, threads)` returns milliseconds per call by module path."""
    keeps_nan: bool = True
    """Whether a model's own tests for NaN work. If not, such a model's builds refuse NaN too."""
    keeps_float64: bool = True
    """If not, float64 is computed in float32, and a call is refused if rounding an input to that
    overflows, or may be why a result is infinite or NaN."""
    load_in_fp16: str | None = None
    """For a runtime that by default computes in fp16 on other CPUs, such as a phone's.
    `load_in_fp16(folder, info, threads)` returns a callable like `load`'s that simulates this, or
    None if the build rules fp16 out. `validate` checks its results too."""
