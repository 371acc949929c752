"""How far a quantized graph strays from the float one, whatever the target."""

from collections.abc import Iterable, Sequence

import numpy as np

from modelpress.api import (
    Batch,
    Graph,
    Grid,
    dequantize_weights,
    execute,
    insert_quantizer,
    is_quantized,
)


def simulated(graph: Graph) -> Graph:
    """A copy with the rounding that every target does: of each quantized layer's two operands."""
    graph = graph.copy()
    grid = Grid.symmetric if graph.scheme == "ncnn" else Grid.affine
    for value in dict.fromkeys(node["input"] for node in graph.nodes if is_quantized(node)):
        if value.range is not None:
            readers = [node for node in value.users if is_quantized(node)]
            insert_quantizer(value, grid(*value.range), readers)
    dequantize_weights(graph)
    return graph


def errors_of(graph: Graph, candidates: Sequence[Graph], batches: Iterable[Batch]) -> list[float]:
    """For each candidate, its squared error over the float outputs' energy, summed over outputs."""
    simulations = [simulated(candidate) for candidate in candidates]
    errors = [0.0] * len(candidates)
    for batch in batches:
        expected = execute(graph, batch.inputs)
        for index, simulation in enumerate(simulations):
            for want, got in zip(expected, execute(simulation, batch.inputs), strict=True):
                if want.dtype.kind == "f" and want.shape == got.shape:
                    energy = float(np.square(want, dtype=np.float64).sum()) or 1.0
                    errors[index] += float(np.square(got - want, dtype=np.float64).sum()) / energy
    return errors
