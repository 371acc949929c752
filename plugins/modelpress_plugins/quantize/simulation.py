"""How far a quantized graph strays from the float one, whatever the target."""

from collections.abc import Iterable, Sequence

import numpy as np

from modelpress.api import (
    Array,
    Batch,
    Builder,
    Graph,
    Grid,
    Value,
    execute,
    is_quantized,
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


class Judge:
    """Scores candidates against one float graph, always on the same batches."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._expected: dict[int, list[Array]] = {}
        self._room = REMEMBERED_BYTES

    def errors(self, candidates: Sequence[Graph], batches: Iterable[Batch]) -> list[float]:
        """For each, its relative distance from the float results, over all samples and outputs."""
        simulations = list(map(Simulation, candidates))
        errors = [0.0] * len(candidates)
        for number, batch in enumerate(batches):
            expected = self._expected.get(number) or self._run(number, batch)
            for index, simulation in enumerate(simulations):
                errors[index] += sum(map(_distance, simulation(batch.inputs), expected))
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
