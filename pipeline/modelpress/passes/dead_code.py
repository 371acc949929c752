"""Dead code elimination. No op has a side effect, so a node that nothing reads can go."""

from modelpress.ir.graph import Graph


def remove_dead_code(graph: Graph) -> bool:
    """A pass that removes each node whose outputs nothing reads."""
    changed = False
    for node in reversed(list(graph.walk())):
        if node.block is not None and not any(value.users for value in node.outputs):
            node.remove()
            changed = True
    return changed
