"""How far a quantized graph strays from the float one, whatever the target."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from modelpress.api import (
    Array,
    Batch,
    Builder,
    Graph,
    Grid,
    Value,
    class_scores,
    execute,
    is_quantized,
    kl_divergence,
    simulated,
)

REMEMBERED_BYTES = 16_000_000
"""Float outputs beyond this are computed anew, so that memory does not grow with the samples."""


class Simulation:
    """Runs a quantized graph with its rounding, of whichever scheme."""

    def __init__(self, graph: Graph) -> None:
        self._graph = simulated(graph)
        self._dynamic: set[Value] = set()
        for node in list(self._graph.nodes) if graph.scheme == "dynamic" else ():
            if is_quantized(node):
                # A value of its own, since other nodes may read the input unrounded.
                node.update(input=Builder.at(node).op("to", input=node["input"], dtype="float32"))
                self._dynamic.add(node["input"])

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        return execute(self._graph, inputs, observe=self._round_now if self._dynamic else None)

    def _round_now(self, value: Value, array: Array) -> Array | None:
        if value not in self._dynamic:
            return None
        step = np.float32(Grid.affine(array.min(initial=0), array.max(initial=0)).scale)
        return np.rint(array / step) * step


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
        simulations = list(map(Simulation, candidates))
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
