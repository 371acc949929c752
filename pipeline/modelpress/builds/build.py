"""A finished build, as the stages that measure it see it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from modelpress.builds.kept_workers import KeptWorkers
from modelpress.builds.loading import load
from modelpress.builds.timing import repeated, time_calls
from modelpress.builds.worker import Worker
from modelpress.host.declarations import Runtime
from modelpress.host.registry import implementation, registry
from modelpress.ir.types import Array
from modelpress.memory import release_memory
from modelpress.serving.build_info import BuildInfo


@dataclass(frozen=True)
class Build:
    """A finished build, as a stage that takes builds gets it."""

    id: str
    """The id of the stage that wrote it."""
    folder: Path
    """Its files, with `build.json`. `modelpress.load` opens it."""
    graph_folder: Path
    """Where the graph that it was written from is saved."""
    simulation_folder: Path
    """Where the graph that simulates it is saved: see `Written.graph`."""
    workers: KeptWorkers | None = field(default=None, compare=False, repr=False)
    """Where `start` may find it still loaded by an earlier stage."""

    @cached_property
    def info(self) -> BuildInfo:
        """Its `build.json`."""
        return BuildInfo.read(self.folder)

    def start(self, threads: int | None = None) -> Worker:
        """Load the build in a worker, whose methods are those of `ServedBuild`."""
        if self.workers is None:
            return self._start(threads)
        return self.workers.take(self.folder, threads, self._start)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"workers": None}

    def _start(self, threads: int | None) -> Worker:
        label = f"the build '{self.id}'"
        return Worker(label, "modelpress.builds.build:ServedBuild", self.folder, threads)


def build_in(result: Path, id: str, given: Path) -> Build:
    """The build in a target's result. `given` is where the graph that the target took is saved."""
    graph = result / "graph" if (result / "graph").exists() else given
    simulation = result / "simulation" if (result / "simulation").exists() else graph
    return Build(id, result / "build", graph, simulation)


class ServedBuild:
    def __init__(self, folder: Path, threads: int | None) -> None:
        # The files come straight from their stage, and validation names the layer of a fault.
        self._build = load(folder, threads, verify=False)
        self._runtime = registry().find(Runtime, self._build.info.target)
        self._threads = threads

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        return self._build(*inputs)

    def run_in_fp16(self, inputs: Sequence[Array]) -> list[Array] | None:
        """The outputs where the runtime computes in fp16, simulated. None if it never does."""
        return None if self._in_fp16 is None else self._in_fp16(*inputs)

    @cached_property
    def _in_fp16(self) -> Callable[..., list[Array]] | None:
        if self._runtime.load_in_fp16 is None:
            return None
        load_in_fp16 = implementation(self._runtime.load_in_fp16)
        return load_in_fp16(self._build.folder, self._build.info, self._threads)

    def tidy(self) -> None:
        """Before it waits for another stage, let go of what checking it took."""
        vars(self).pop("_in_fp16", None)
        release_memory()

    def route(self) -> str | None:
        return self._build.route

    def time(self, inputs: Sequence[Array], seconds: float) -> list[float]:
        return time_calls(lambda: self._build(*inputs), seconds)

    def time_task(self, raw: Any, seconds: float) -> list[Mapping[str, float]]:
        return repeated(lambda: self._task.timings(self._build, raw), seconds)

    def shown_result(self, raw: Any) -> tuple[Any, Any]:
        return self._task.shown_result(self._build, raw)

    def steps(self, inputs: Sequence[Array], pieces: Sequence[Sequence[int]]) -> list[Array]:
        """The logits after each piece of a sequence."""
        return list(map(self._build.decoder(inputs), pieces))

    @cached_property
    def _task(self) -> Any:
        return self._build.task()

    def probe(self, inputs: Sequence[Array]) -> dict[str, Array]:
        """Intermediate values by name; none if the runtime does not expose them."""
        if self._runtime.probe is None:
            return {}
        return implementation(self._runtime.probe)(self._build.folder, self._build.info, inputs)

    def profile(self, inputs: Sequence[Array]) -> dict[str, float]:
        """Milliseconds by layer; none if the runtime does not expose them."""
        if self._runtime.profile is None:
            return {}
        profile = implementation(self._runtime.profile)
        return profile(self._build.folder, self._build.info, inputs, self._threads)
