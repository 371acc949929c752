"""How far a quantized graph strays from the float one, whatever the target."""

from collections.abc import Iterable, Sequence

import numpy as np

from modelpress.api import (
    Array,
    Batch,
    Builder,
    Graph,
    Grid,
    Node,
    Value,
    dequantize_weights,
    execute,
    insert_quantizer,
    is_quantized,
)


class Simulation:
    """Runs a quantized graph with the rounding of the target that rounds most."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph = graph.copy()
        self._dynamic: set[Value] = set()
        layers = [node for node in graph.nodes if is_quantized(node)]
        if graph.scheme == "affine":
            self._round_results(layers)
        if graph.scheme != "weights":
            for value in dict.fromkeys(node["input"] for node in layers):
                self._round_input(value, [node for node in layers if node["input"] is value])
        dequantize_weights(graph)

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        return execute(self._graph, inputs, observe=self._round_now if self._dynamic else None)

    def _round_results(self, layers: Sequence[Node]) -> None:
        """Convolutions give integers, and so does the sum of two such results."""
        rounded: set[Value] = set()
        for node in list(self._graph.nodes):
            is_sum = node.op == "add" and rounded.issuperset(node.inputs)
            if is_sum or (node.op == "convolution" and node in layers):
                user = node.output.sole_user
                result = user.output if user and user.op in ("relu", "clamp") else node.output
                if result.range and {user.block for user in result.users} == {self._graph}:
                    rounded.add(insert_quantizer(result, Grid.affine(*result.range), result.users))

    def _round_input(self, value: Value, readers: Sequence[Node]) -> None:
        if self._graph.scheme == "dynamic":
            marked = Builder.at(readers[0]).op("to", input=value, dtype=value.dtype)
            value.replace_uses(marked, readers)
            self._dynamic.add(marked)
        elif value.range and not (value.producer and value.producer.op == "fake_quantize"):
            grid = Grid.symmetric if self._graph.scheme == "ncnn" else Grid.affine
            insert_quantizer(value, grid(*value.range), readers)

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
