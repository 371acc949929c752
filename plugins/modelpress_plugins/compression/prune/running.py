"""Running a graph on torch tensors, with gradients if they are wanted."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import torch

from modelpress.api import Graph, Node, Value, run_node

Tensors = dict[Value, torch.Tensor]


def reads(node: Node) -> Iterator[Value]:
    yield from node.inputs
    for block in node.blocks:
        yield from block.outputs
        for inner in block.nodes:
            yield from reads(inner)


def last_reads(graph: Graph) -> dict[Node, list[Value]]:
    """The values that can be freed after each node."""
    last = {value: node for node in graph.nodes for value in reads(node) if value.data is None}
    freed: dict[Node, list[Value]] = {node: [] for node in graph.nodes}
    for value in last.keys() - set(graph.outputs):
        freed[last[value]].append(value)
    return freed


class Program:
    def __init__(self, graph: Graph) -> None:
        self.graph, self._freed = graph, last_reads(graph)

    def __call__(
        self,
        inputs: Sequence[torch.Tensor],
        constants: Mapping[Value, torch.Tensor] | None = None,
        edit: Callable[[Node, Tensors], Tensors] | None = None,
    ) -> list[torch.Tensor]:
        """`constants` stand in for the graph's. `edit` returns stand-ins for one node's inputs."""
        live = {**(constants or {}), **dict(zip(self.graph.inputs, inputs, strict=True))}
        for node, freed in self._freed.items():
            edited = edit(node, live) if edit else None
            results = run_node(node, live | edited if edited else live)
            live.update(zip(node.outputs, results, strict=True))
            for value in freed:
                live.pop(value, None)
        return [live[v] if v in live else torch.tensor(v.data) for v in self.graph.outputs]
