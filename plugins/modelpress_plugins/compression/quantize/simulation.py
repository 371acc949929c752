"""How far a quantized graph strays from the float one, whatever the target."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from modelpress.api import (
    Array,
    Batch,
    Graph,
    StageError,
    Tally,
    TaskHandler,
    execute,
    simulated,
)

REMEMBERED_BYTES = 16_000_000
"""Float outputs beyond this are computed anew, so that memory does not grow with the samples."""


def simulation_of(graph: Graph) -> Callable[[Sequence[Array]], list[Array]]:
    """A function that runs a quantized graph with its rounding."""
    return functools.partial(execute, simulated(graph, dynamic=True))


@dataclass
class Error:
    distance: float = 0.0
    """Relative to the float results, summed over all outputs and samples."""
    infidelity: float = 0.0
    """How far the task's label-free measure is from perfect, where it applies."""


class Judge:
    """Scores candidates against one float graph, always on the same batches."""

    def __init__(self, graph: Graph, task: TaskHandler) -> None:
        self._graph, self._task = graph, task
        self._expected: dict[int, list[Array]] = {}
        self._room = REMEMBERED_BYTES

    def errors(self, candidates: Sequence[Graph], batches: Iterable[Batch]) -> list[Error]:
        simulations = list(map(simulation_of, candidates))
        errors = [Error() for _ in candidates]
        tallies = [Tally([self._task.fidelity]) for _ in candidates]
        for number, batch in enumerate(batches):
            expected = self._expected.get(number) or self._run(number, batch)
            for error, tally, simulation in zip(errors, tallies, simulations, strict=True):
                actual = simulation(batch.inputs)
                error.distance += sum(map(_distance, actual, expected))
                with contextlib.suppress(StageError):  # An output's size may depend on the data.
                    tally.add(self._task.rows(Batch(batch.inputs), actual, expected))
        for error, tally in zip(errors, tallies, strict=True):
            error.infidelity = self._task.infidelity(tally.values())
        return errors

    def _run(self, number: int, batch: Batch) -> list[Array]:
        outputs = execute(self._graph, batch.inputs)
        self._room -= sum(output.nbytes for output in outputs)
        if self._room > 0:
            self._expected[number] = outputs
        return outputs


def _distance(actual: Array, expected: Array) -> float:
    """Not squared: else the one sample nearest to a decision boundary would decide alone."""
    if expected.dtype.kind != "f" or actual.shape != expected.shape or not expected.size:
        return 0.0
    rows = len(expected) if expected.ndim else 1
    errors, sizes = (
        np.linalg.norm(array.reshape(rows, -1).astype(np.float64), axis=1)
        for array in (actual - expected, expected)
    )
    return float(errors.sum() / (sizes.mean() or 1.0))
