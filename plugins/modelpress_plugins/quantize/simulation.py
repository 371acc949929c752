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


def errors_of(graph: Graph, candidates: Sequence[Graph], batches: Iterable[Batch]) -> list[float]:
    """For each candidate, its squared error over the float outputs' energy, summed over outputs."""
    simulations = list(map(Simulation, candidates))
    errors = [0.0] * len(candidates)
    for batch in batches:
        expected = execute(graph, batch.inputs)
        for index, simulation in enumerate(simulations):
            for want, got in zip(expected, simulation(batch.inputs), strict=True):
                if want.dtype.kind == "f" and want.shape == got.shape:
                    energy = float(np.square(want, dtype=np.float64).sum()) or 1.0
                    errors[index] += float(np.square(got - want, dtype=np.float64).sum()) / energy
    return errors
