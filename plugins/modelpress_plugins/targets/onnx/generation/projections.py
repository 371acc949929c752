"""The layers that make queries, keys and values, as one. Small products keep threads waiting."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from modelpress.api import Builder, Graph, Node, Value, remove_dead_code
from modelpress_plugins.targets.onnx.generation.low_bits import Blocks


def join_projections(graph: Graph) -> bool:
    """Three layers that read one input, with weights in blocks of one form."""
    readers: dict[Any, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        if node.op == "linear" and node["weight"].sole_user and (form := _form(node)):
            readers[node["input"], form].append(node)
    trios = [nodes for nodes in readers.values() if len(nodes) == 3]
    for nodes in trios:
        _join(graph, nodes)
    remove_dead_code(graph)
    return bool(trios)


def _form(node: Node) -> tuple[Any, ...] | None:
    blocks, bias = Blocks.of(node["weight"]), node["bias"]
    if blocks is None or (bias is not None and bias.data is None):
        return None
    return blocks.weight.bits, blocks.weight.scale.shape[1:], blocks.weight.zero_point is None


def _join(graph: Graph, nodes: list[Node]) -> None:
    weights: list[Value] = [node["weight"] for node in nodes]
    rows = [value.shape[0] for value in weights]
    parts = {
        name: np.concatenate([getattr(value.quantized, name) for value in weights])
        for name in ("integers", "scale", "zero_point")
        if getattr(weights[0].quantized, name) is not None
    }
    weight = graph.constant(
        np.concatenate([node["weight"].data for node in nodes]), weights[0].name
    )
    weight.quantized = replace(nodes[0]["weight"].quantized, **parts)
    biases = [n["bias"].data if n["bias"] else np.zeros(n["weight"].shape[0], "f4") for n in nodes]
    bias = graph.constant(np.concatenate(biases)) if any(n["bias"] for n in nodes) else None
    shared = [call for call in nodes[0].scope if all(call in node.scope for node in nodes)]
    builder = Builder(graph, nodes[0], shared)
    joined = builder.op("linear", input=nodes[0]["input"], weight=weight, bias=bias)
    outputs = [node.output for node in nodes]
    args = {"input": joined, "sizes": rows, "dim": joined.rank - 1}
    graph.insert(Node("split", args, outputs, scope=builder.scope), nodes[0])
    for node in nodes:
        node.remove()
