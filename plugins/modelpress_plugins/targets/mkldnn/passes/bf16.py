"""Placing roundings where the bf16 kernels round. The graph then simulates the build."""

import torch

from modelpress.api import Array, Builder, Graph, Node, Value
from modelpress_plugins.targets.mkldnn.passes.chains import Chain, find_chains
from modelpress_plugins.targets.mkldnn.passes.low_precision_ops import BF16_OPS, elements_of
from modelpress_plugins.targets.mkldnn.passes.memory_formats import Sizes


def place_roundings(graph: Graph, sizes: Sizes) -> bool:
    """Round what a layer reads and writes, and the ops that lead from one layer to the next."""
    chains = find_chains(graph, "bf16", sizes)
    _round_weights(graph, [chain.layer for chain in chains])
    between = _leading_to_layers(graph, chains)
    for chain in chains:
        _round_result(chain.last)
    for node in graph.walk():
        if node in between and all(map(_is_rounded, elements_of(node, BF16_OPS))):
            _round_result(node)
    for chain in reversed(chains):
        _round_operand(chain.layer, "input")
        if chain.binary:
            _round_operand(chain.binary, chain.operand)
    return bool(chains)


def bf16_bits(array: Array) -> Array:
    return torch.tensor(array).bfloat16().view(torch.int16).numpy()


def _round_weights(graph: Graph, layers: list[Node]) -> None:
    readers: dict[Value, list[tuple[Node, str]]] = {}
    for layer in layers:
        for name in ("weight", "bias"):
            if layer[name] is not None:
                readers.setdefault(layer[name], []).append((layer, name))
    for value, uses in readers.items():
        rounded = torch.tensor(value.data).bfloat16().float().numpy()
        if len(uses) == len(value.users):
            value.data = rounded
            continue
        twin = graph.constant(rounded, value.name, value.parameter)
        for layer, name in uses:
            layer.update(**{name: twin})


def _leading_to_layers(graph: Graph, chains: list[Chain]) -> set[Node]:
    fused = {node for chain in chains for node in (chain.binary, chain.activation)}
    wanted = {value for chain in chains for value in (chain.layer["input"], chain.other)}
    found = set()
    for node in reversed(list(graph.walk())):
        if node.op in BF16_OPS and node not in fused and wanted.intersection(node.outputs):
            found.add(node)
            wanted.update(elements_of(node, BF16_OPS))
    return found


def _is_rounded(value: Value) -> bool:
    node = value.producer
    return node is not None and node.op == "round_to" and node["precision"] == "bf16"


def _round_result(node: Node) -> None:
    assert node.block is not None
    following = node.block.nodes[node.block.nodes.index(node) + 1 :][:1]
    builder = Builder(node.block, following[0] if following else None, node.scope)
    for value in node.outputs:
        users = list(value.users)
        value.replace_uses(builder.op("round_to", input=value, precision="bf16"), users)


def _round_operand(node: Node, name: str) -> None:
    value = node[name]
    if _is_rounded(value):
        return
    assert node.block is not None
    earlier = node.block.nodes[: node.block.nodes.index(node)]
    shared = [u for u in value.users if u in earlier and len(u.outputs) == 1]
    rounded = next((user.output for user in shared if _is_rounded(user.output)), None)
    node.update(**{name: rounded or Builder.at(node).op("round_to", input=value, precision="bf16")})
