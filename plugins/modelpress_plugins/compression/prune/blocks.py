"""Residual blocks: sums x + f(x) whose branch f can go as a whole."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import takewhile

from modelpress.api import Graph, Node, Value, ops_tagged, remove_dead_code
from modelpress_plugins.compression.prune.channel_groups import key


@dataclass(frozen=True)
class ResidualBlock:
    name: str
    """The innermost module that holds the whole branch, or else the branch's first layer."""
    sum: str
    shortcut: str
    """The argument of the sum that stays."""
    branch: tuple[Node, ...]


def find_blocks(graph: Graph) -> list[ResidualBlock]:
    """The blocks with an identity shortcut, or one through at most one projection."""
    blocks, projecting = [], ops_tagged("weighted", "pooling") | {"batch_norm", "pad"}
    for node in graph.nodes:
        if node.op != "add" or node["input"] is node["other"]:
            continue
        sides = {name: _nodes_feeding(node, node[name], graph) for name in ("input", "other")}
        for shortcut, other in (("input", "other"), ("other", "input")):
            branch, bypass = sides[other], sides[shortcut]
            if node[shortcut].type != node.output.type or node[shortcut].data is not None:
                continue
            start = bypass[0].args.get("input") if bypass else node[shortcut]
            if (
                all(step.op in projecting for step in bypass)
                and len(_products(bypass)) < min(2, len(_products(branch)))
                and any(start in step.reads for step in branch)
            ):
                blocks.append(ResidualBlock(_name(branch), key(node), shortcut, tuple(branch)))
    return blocks


def without_blocks(graph: Graph, blocks: Collection[ResidualBlock]) -> Graph:
    graph = graph.copy()
    shortcuts = {block.sum: block.shortcut for block in blocks}
    for node in graph.nodes:
        if key(node) in shortcuts:
            node.output.replace_uses(node[shortcuts[key(node)]])
    remove_dead_code(graph)
    return graph


def _nodes_feeding(add: Node, operand: Value, graph: Graph) -> list[Node]:
    """The nodes that serve nothing but this operand of the sum, in running order."""
    if operand.producer is None or operand.sole_user is not add:
        return []
    found = {operand.producer: None}
    for node in reversed(graph.nodes[: graph.nodes.index(operand.producer)]):
        users = [user for value in node.outputs for user in value.users]
        if users and all(user in found for user in users):
            found[node] = None
    return list(reversed(found))


def _products(nodes: Collection[Node]) -> list[Node]:
    weighted = ops_tagged("weighted")
    return [node for node in nodes if node.op in weighted]


def _name(branch: list[Node]) -> str:
    products = _products(branch)
    levels = zip(*(node.scope for node in products), strict=False)
    shared = list(takewhile(lambda calls: len(set(calls)) == 1, levels))
    return shared[-1][0].path if shared else products[0].layer
