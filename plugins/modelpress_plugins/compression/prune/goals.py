"""When a graph is small enough."""

import contextlib
import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from modelpress.api import (
    Array,
    Graph,
    count_macs,
    cpu_name,
    interleave,
    usable_cores,
    write_build,
)
from modelpress_plugins.compression.prune import PruneOptions

ROUNDS = 3
MOST_THREADS_BY_DEFAULT = 4
SMALLEST_TIMED_STEP = 0.03
"""Timings are too noisy to tell smaller steps apart."""

MARGIN = 0.02
"""Pruning stops at the first timing that is good enough, which tends to be a lucky one."""


class MacGoal:
    def __init__(self, graph: Graph, macs: float) -> None:
        self._whole = count_macs(graph)
        self._most = macs * self._whole if macs <= 1 else macs
        self.wanted, self.reached = self._in_words(self._most), ""
        self.facts: dict[str, Any] = {}

    def macs_to_try(self, graph: Graph) -> float | None:
        macs = count_macs(graph)
        self.reached = self._in_words(macs)
        return None if macs <= self._most else self._most

    def _in_words(self, macs: float) -> str:
        return f"{int(macs):,} MACs ({macs / max(self._whole, 1):.3g} of the graph's)"


class LatencyGoal:
    """Times real builds. For a speed-up, the unpruned one takes turns with each candidate."""

    def __init__(self, graph: Graph, options: PruneOptions, inputs: Sequence[Array] | None) -> None:
        self._whole, self._options = graph, options
        self._inputs = inputs or [
            np.ones(graph.captured_shape(value.shape), value.dtype) for value in graph.inputs
        ]
        self._threads = options.threads or min(usable_cores(), MOST_THREADS_BY_DEFAULT)
        goal = f"a speed-up of {options.speedup}" if options.speedup else f"{options.latency_ms} ms"
        self.wanted, self.reached = f"{goal} in {options.runtime}", ""
        self.facts: dict[str, Any] = {}

    def macs_to_try(self, graph: Graph) -> float | None:
        speedup = self._options.speedup
        if speedup and graph is self._whole:
            self.reached = "a speed-up of 1"
            return count_macs(graph) / speedup
        times = self._time([graph, self._whole] if speedup else [graph])
        self.reached = f"{times[0]:.3g} ms"
        if speedup:
            self.reached += f", a speed-up of {times[1] / times[0]:.3g}"
        self.facts = {"timed": f"{self.reached}, on {self._threads} threads of {cpu_name()}"}
        share = (times[1] / speedup if speedup else self._options.latency_ms or 0) / times[0]
        share *= 1 - MARGIN
        return None if share >= 1 else count_macs(graph) * min(share, 1 - SMALLEST_TIMED_STEP)

    def _time(self, graphs: Sequence[Graph]) -> list[float]:
        with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
            workers = {}
            for name, graph in zip(("pruned", "unpruned"), graphs, strict=False):
                build = write_build(self._options.runtime, graph, Path(scratch, name))
                workers[name] = stack.enter_context(build.start(self._threads))
            times = interleave(workers, self._inputs, range(ROUNDS))
        return [statistics.median(t for turn in turns for t in turn) for turns in times.values()]


Goal = MacGoal | LatencyGoal
"""`macs_to_try` gives None if a graph meets the goal, and otherwise the MACs at which it might.

`wanted` is the goal in words, and `reached` the cost of the last graph tried.
"""
