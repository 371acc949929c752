"""A recipe checked whole: which stages run, with which options, on what. No work is done here."""

import difflib
import gc
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from modelpress.errors import InputError
from modelpress.host.declarations import DataSource, ModelSource, Stage
from modelpress.host.metric_catalog import MACS, SIZE, installed_metrics, validating_stages
from modelpress.host.registry import registry, suggest
from modelpress.host.trackers import Tracker
from modelpress.options import Options
from modelpress.recipe.checking import MAX_PROBLEMS, check, check_length, refusal
from modelpress.recipe.overrides import Overrides, apply_overrides
from modelpress.recipe.reading import Document, Key, read_recipe
from modelpress.recipe.schema import DataEntry, Gate, Recipe, StageEntry
from modelpress.sources.code import holds_code

DRAWN_SPLITS = ("calibration", "tuning", "train")
RESERVED = ("when", "resources")

Plugged = TypeVar("Plugged", Stage, ModelSource, DataSource)


@dataclass(frozen=True)
class Configured(Generic[Plugged]):
    declaration: Plugged
    options: Options


@dataclass(frozen=True)
class Step:
    id: str
    stage: Stage
    options: Options
    inputs: tuple[str, ...]
    """The ids of the steps whose outputs it takes."""
    cache: bool


@dataclass(frozen=True)
class Draw:
    """Where a split's samples come from: `count` of them, or all, from the main source or not."""

    count: int | None
    separate: Configured[DataSource] | None = None


@dataclass(frozen=True)
class Plan:
    document: Document
    name: str
    model: Configured[ModelSource]
    data: Configured[DataSource] | None
    draws: Mapping[str, Draw]
    steps: Sequence[Step]
    gates: Sequence[Gate]


def make_plan(recipe: str | os.PathLike[str], overrides: Overrides | None = None) -> Plan:
    """Read and check a recipe, or raise an `InputError` that lists all that is wrong with it."""
    collecting = gc.isenabled()
    gc.disable()  # It would search a long recipe's values over and over.
    try:
        document = read_recipe(Path(recipe))
        apply_overrides(document, overrides or {})
        return plan_of(document)
    finally:
        if collecting:
            gc.enable()


def plan_of(document: Document) -> Plan:
    return _Planner(document).plan()


class _Planner:
    def __init__(self, document: Document) -> None:
        self.document = document
        for key in ("stages", "gates"):
            check_length(document, key)
        self.recipe = check(Recipe, document.data, document, (), "the recipe")
        self.metrics = installed_metrics()
        self.problems: dict[str, None] = {}
        """Lines, each once and in order."""
        self.gives: dict[str, str | None] = {}
        """The kind of each step so far; None where the stage is unknown."""

    def plan(self) -> Plan:
        recipe, source = self.recipe, self.recipe.model
        model = self.attempt(self.configure, ModelSource, source.uses, source.options, ("model",))
        data, draws = self.data(recipe.data) if recipe.data else (None, {})
        steps = [self.attempt(self.step, entry, i) for i, entry in enumerate(recipe.stages)]
        if not self.problems:
            for position, gate in enumerate(recipe.gates or ()):
                self.attempt(self.gate, gate, ("gates", position), steps)
            if recipe.registration is not None:
                self.attempt(self.registration, recipe.registration.build, steps)
        if self.problems:
            raise refusal(self.problems)
        return Plan(self.document, recipe.name, model, data, draws, steps, recipe.gates or ())

    def attempt(self, function: Callable[..., Any], *args: Any) -> Any:
        try:
            return function(*args)
        except InputError as error:
            self.problems |= dict.fromkeys(str(error).splitlines())
            if len(self.problems) > MAX_PROBLEMS:
                raise refusal(self.problems) from error
            return None

    def find(self, kind: type[Plugged], uses: str, at: Key) -> Plugged:
        try:
            return registry().find(kind, uses)
        except InputError as error:
            raise self.document.error((*at, "uses"), str(error)) from error

    def configure(
        self, kind: type[Plugged], uses: str, options: Mapping[str, Any], at: Key
    ) -> Configured[Plugged]:
        declaration = self.find(kind, uses, at)
        subject = f"the {at[0]} source '{uses}'"
        host_keys = DRAWN_SPLITS if at == ("data",) else ()
        checked = check(declaration.options, options, self.document, at, subject, host_keys)
        return Configured(declaration, checked)

    def data(self, entry: DataEntry) -> tuple[Configured[DataSource], dict[str, Draw]]:
        main = self.attempt(self.configure, DataSource, entry.uses, entry.options, ("data",))
        typed = self.document.data["data"]  # pydantic's copy forgets which text came from `--set`.
        given = [name for name in DRAWN_SPLITS if main and getattr(entry, name) is not None]
        draws = {name: self.attempt(self.draw, entry, name, typed[name]) for name in given}
        return main, draws

    def draw(self, entry: DataEntry, name: str, given: int | dict[str, Any]) -> Draw:
        if isinstance(given, int):
            return Draw(given)
        options = dict(given)
        uses, count = options.pop("uses", entry.uses), options.pop("count", None)
        if count is not None and (type(count) is not int or count < 1):
            raise self.document.error(("data", name, "count"), "count must be a positive integer.")
        inherited = entry.options if uses == entry.uses else {}
        if not options and uses == entry.uses:
            return Draw(count or 0)
        source = self.configure(DataSource, str(uses), inherited | options, ("data", name))
        return Draw(count, source)

    def step(self, entry: StageEntry, position: int) -> Step:
        at, id = ("stages", position), entry.id or entry.uses
        if id.casefold() in map(str.casefold, self.gives):
            raise self.document.error(
                (*at, "id"), f"an earlier stage is called '{id}' too. Give each an id of its own."
            )
        earlier, self.gives = self.gives, self.gives | {id: None}
        stage = self.find(Stage, entry.uses, at)
        self.gives[id] = stage.gives
        for key in RESERVED:
            if key in entry.options:
                raise self.document.error(
                    (*at, key), f"the key '{key}' is reserved for a later release. Remove it."
                )
        host_keys = ("id", "from", "cache")
        options = check(stage.options, entry.options, self.document, at, f"stage '{id}'", host_keys)
        data = self.recipe.data
        if stage.needs_data and data is None:
            sources = ", ".join(registry().names(DataSource))
            raise self.document.error(
                at, f"stage '{id}' needs samples. Add `data: {{uses: NAME}}`, one of: {sources}."
            )
        if stage.needs_data and "calibration" in stage.splits and data and data.calibration == 0:
            raise self.document.error(
                ("data", "calibration"), f"stage '{id}' needs calibration samples. Give a count."
            )
        inputs = self.inputs(id, stage, entry.source or (), earlier, at)
        # No key could cover all that the user's code may read or import.
        cache = entry.cache and stage.cacheable and not holds_code(options)
        return Step(id, stage, options, inputs, cache)

    def inputs(
        self, id: str, stage: Stage, named: Sequence[str], earlier: dict[str, str | None], at: Key
    ) -> tuple[str, ...]:
        if stage.takes == "model":
            if named:
                message = f"stage '{id}' takes the model, not a stage's output. Remove `from`."
                raise self.document.error((*at, "from"), message)
            return ()
        kind = "graph" if stage.takes == "graph" else "build"
        offered = [name for name, gives in earlier.items() if gives in (kind, None)]
        if not offered:
            examples = " or ".join(f"`uses: {name}`" for name in registry().recommended(kind))
            raise self.document.error(
                at,
                f"stage '{id}' takes a {kind}, and no stage before it gives one. "
                f"Add one, such as {examples}.",
            )
        for name in dict.fromkeys(named):
            if name not in offered:
                raise self.document.error(
                    (*at, "from"),
                    f"stage '{id}' takes a {kind} from '{name}', which is not an earlier stage "
                    f"that gives one. {suggest(name, offered)}",
                )
        if kind == "graph" and len(named) > 1:
            raise self.document.error((*at, "from"), f"stage '{id}' takes one graph. Name one.")
        return tuple(dict.fromkeys(named or (offered if kind == "build" else offered[-1:])))

    def require_build(self, id: str, at: Key) -> None:
        if self.gives.get(id) != "build":
            builds = [name for name, gives in self.gives.items() if gives == "build"]
            raise self.document.error(at, f"there is no build '{id}'. {suggest(id, builds)}")

    def gate(self, gate: Gate, at: Key, steps: Sequence[Step]) -> None:
        for id in gate.builds or ():
            self.require_build(id, (*at, "builds"))
        measuring = [step for step in steps if step.stage.gives == "metrics"]
        declared = [step.stage.metric_names(step.options) for step in measuring]
        known = [SIZE.name, MACS.name, *(name for names in declared for name in names)]
        known = list(dict.fromkeys(known))
        close = difflib.get_close_matches(gate.metric.lower(), known, n=1, cutoff=0.8)
        if all(declared) and gate.metric not in known and close:
            raise self.document.error(
                (*at, "metric"), f"no stage measures '{gate.metric}'. Did you mean '{close[0]}'?"
            )
        better = gate.better or self.metrics[gate.metric].better
        if gate.max_regression is not None and not better:
            raise self.document.error(
                at, f"say which way '{gate.metric}' regresses: add `better: higher` or `lower`."
            )

    def registration(self, id: str, steps: Sequence[Step]) -> None:
        if not any(tracker.registers for tracker in registry().declared(Tracker)):
            raise self.document.error(
                ("register",),
                "no installed tracker can register a build. Remove `register`, or install one. "
                "`deploy plugins list` shows any plugin that failed to load.",
            )
        self.require_build(id, ("register", "build"))
        measured = [step.stage.metric_names(step.options) for step in steps if id in step.inputs]
        if not any(map(self.metrics.show_validation, measured)):
            raise self.document.error(
                ("register", "build"),
                f"only a validated build is registered. Add {validating_stages()} after '{id}'.",
            )
