"""Constant folding: a node that reads only constants is run now."""

import numpy as np
import torch

from modelpress.api import (
    Builder,
    Graph,
    Node,
    Op,
    StageError,
    Value,
    ops_tagged,
    rewrite,
    run_node,
)

_LARGEST_GROWTH = 2**20
"""In elements. A larger `expand` or `full` is cheaper to compute than to store and load."""


def fold_constants(graph: Graph) -> bool:
    changed = False
    computed: dict[Value, torch.Tensor] = {}
    for node in graph.walk():
        if node.op == "size" and isinstance(size := node["input"].shape[node["dim"]], int):
            results = [torch.tensor(size)]
        elif _is_foldable(node, computed):
            try:
                with torch.no_grad():
                    results = run_node(node, computed)
            except StageError:
                continue  # It may lie on a path that no input takes.
        else:
            continue
        if node.op in ops_tagged("expansion") and results[0].numel() > _LARGEST_GROWTH:
            computed[node.output] = results[0]
            continue
        for value, result in zip(node.outputs, results, strict=True):
            value.replace_uses(_constant(graph, node, value, result))
        node.remove()
        changed = True
    return changed


@rewrite(pattern=Op(["interpolate", "index_select"]))
def resize_of_full(builder: Builder, node: Node) -> Value | None:
    """Resizing or indexing full(a, c) gives full(b, c), as for a mask where nothing is padding."""
    source = node["input"].producer
    while source and source.op in ("unsqueeze", "reshape", "select", "to"):
        source = source["input"].producer
    # Every dtype on the way holds 0 and 1.
    if source is None or source.op != "full" or source["value"] not in (0, 1):
        return None

    def sizes(value: Value, dims: range) -> list[int | Value]:
        fixed = {dim: size for dim, size in enumerate(value.shape) if isinstance(size, int)}
        return [fixed[d] if d in fixed else builder.op("size", input=value, dim=d) for d in dims]

    input = node["input"]
    if node.op == "interpolate":
        size = [*sizes(input, range(2)), *node["size"]]
    else:
        before, after = range(node["dim"]), range(node["dim"] + 1, input.rank)
        picked = sizes(node["index"], range(node["index"].rank))
        size = [*sizes(input, before), *picked, *sizes(input, after)]
    value = np.array(source["value"], node.output.dtype).item()
    return builder.op("full", size=size, value=value, dtype=node.output.dtype)


def _is_foldable(node: Node, computed: dict[Value, torch.Tensor]) -> bool:
    if node.blocks or any(value.type.sequence for value in node.outputs):
        return False
    if node.op == "fake_quantize" or any(value.quantized for value in node.inputs):
        return False
    return all(value.data is not None or value in computed for value in node.inputs)


def _constant(graph: Graph, node: Node, output: Value, result: torch.Tensor) -> Value:
    """A weight that is only cut, joined, rearranged or rescaled keeps its parameter's name."""
    copies = node.op == "index_select" or node.op in ops_tagged("rearrangement")
    sources = [v for v in node.inputs if copies or np.asarray(v.data).size == result.numel()]
    parameter = next((value.parameter for value in sources if value.parameter), None)
    constant = graph.constant(result.numpy(), output.name, parameter)
    constant.range = output.range
    return constant
