"""Running a float graph and the candidates that are made from it."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from modelpress.budgets.token_orders import TokenOrders
from modelpress.ir.graph import Graph, Node, Value
from modelpress.ir.types import Array
from modelpress.ops.executor import Executor
from modelpress.ops.inference import Inference
from modelpress.ops.integer_inference import IntegerInference
from modelpress.passes.quantizers import insert_dynamic_quantizers, is_quantized
from modelpress.passes.simulation import simulated
from modelpress.sources.samples import arrays_digest

CANDIDATES, CANDIDATE_BYTES = 6, 4_000_000
"""The outputs of so many quantized candidates are kept, up to so much for each. One that has won
is soon judged again, as by the budget."""

Simulation = Callable[[Sequence[Array]], list[Array]]


class Simulations:
    def __init__(self, graph: Graph, decodes: bool, device: Any) -> None:
        self._decodes, self._device = decodes, device
        self._exact, self._orders = Inference(graph.copy(), device), TokenOrders(graph)
        self._outputs_of: Callable[[Hashable, bool], dict[str, list[Array]]]
        self._outputs_of = functools.lru_cache(CANDIDATES)(lambda fingerprint, same_merges: {})

    def exact(self, inputs: Sequence[Array]) -> list[Array]:
        return self._exact(inputs, self._orders.recorder(inputs))

    def of(self, graph: Graph, same_merges: bool) -> Simulation:
        """With `same_merges`, it takes only inputs that `exact` has had."""
        if self._decodes and graph.scheme and not graph.scheme.static:
            return self._layer_by_layer(graph.copy())
        same_merges = same_merges and bool(self._orders)
        known = self._outputs_of(_fingerprint(graph), same_merges) if graph.scheme else {}
        make = functools.cache(lambda: IntegerInference(simulated(graph, True), self._device))

        def simulate(inputs: Sequence[Array]) -> list[Array]:
            if (outputs := known.get(key := arrays_digest(inputs))) is None:
                outputs = make()(inputs, self._orders.replayer(inputs) if same_merges else None)
                if (len(known) + 1) * sum(output.nbytes for output in outputs) < CANDIDATE_BYTES:
                    known[key] = outputs
            return outputs

        return simulate

    def _layer_by_layer(self, graph: Graph) -> Simulation:
        """A decoder's weights are widened as they are needed, to spare memory a third set."""
        if graph.scheme and graph.scheme.activations:
            layers = list(filter(is_quantized, graph.nodes))
            insert_dynamic_quantizers(layers, graph.scheme.activations)
        executor = Executor(graph, self._device)
        run = functools.partial(executor, edit=lambda node, live: _dequantized(node, self._device))
        return lambda inputs: [output.numpy(force=True) for output in run(inputs)]


def _fingerprint(graph: Graph) -> Hashable:
    """Of all that its simulation depends on."""
    made = [value for node in graph.walk() for value in node.outputs]
    arrays, kinds = list[Array](), []
    for value in graph.constants():
        weight = value.quantized
        kinds.append(weight and (weight.axis, weight.bits, weight.storage_only))
        parts = (weight.integers, weight.scale, weight.offsets()) if weight else (value.data,)
        arrays += map(np.asarray, parts)
    ranges = tuple(value.range for value in (*graph.inputs, *graph.constants(), *made))
    return str(graph), graph.scheme, graph.portable, ranges, tuple(kinds), arrays_digest(arrays)


def _dequantized(node: Node, device: Any) -> dict[Value, Any]:
    import torch

    return {
        v: torch.as_tensor(v.quantized.dequantize(), device=device)
        for v in node.inputs
        if v.quantized
    }
