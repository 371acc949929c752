"""How far a quantized graph strays from the float one, whatever the target."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from modelpress.api import Array, Batch, Graph, class_scores, execute, kl_divergence, simulated

REMEMBERED_BYTES = 16_000_000
"""Float outputs beyond this are computed anew, so that memory does not grow with the samples."""


def simulation_of(graph: Graph) -> Callable[[Sequence[Array]], list[Array]]:
    """A function that runs a quantized graph with its rounding."""
    return functools.partial(execute, simulated(graph, dynamic=True))


@dataclass
class Error:
    """Summed over the samples."""

    distance: float = 0.0
    """Relative to the float results, over all outputs."""
    kl: float = 0.0
    """Of the first output, if that holds class scores."""


class Judge:
    """Scores candidates against one float graph, always on the same batches."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._expected: dict[int, list[Array]] = {}
        self._room = REMEMBERED_BYTES

    def errors(self, candidates: Sequence[Graph], batches: Iterable[Batch]) -> list[Error]:
        simulations = list(map(simulation_of, candidates))
        errors = [Error() for _ in candidates]
        for number, batch in enumerate(batches):
            expected = self._expected.get(number) or self._run(number, batch)
            scores = class_scores(expected[0])
            for error, simulation in zip(errors, simulations, strict=True):
                actual = simulation(batch.inputs)
                error.distance += sum(map(_distance, actual, expected))
                if scores is not None and scores.size and actual[0].size == scores.size:
                    error.kl += float(kl_divergence(scores, actual[0].reshape(scores.shape)).sum())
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
