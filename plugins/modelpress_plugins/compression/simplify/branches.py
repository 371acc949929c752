"""Dropping the results of an `if` that nothing reads, so that what computes them is dead code."""

from modelpress.api import Graph


def prune_branch_outputs(graph: Graph) -> bool:
    changed = False
    for node in graph.walk():
        if node.op != "if":
            continue
        read = [index for index, value in enumerate(node.outputs) if value.users]
        if len(read) < len(node.outputs):
            node.outputs = [node.outputs[index] for index in read]
            for block in node.blocks:
                block.outputs = [block.outputs[index] for index in read]
            changed = True
    return changed
