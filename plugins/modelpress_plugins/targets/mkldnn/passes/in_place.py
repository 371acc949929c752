"""Letting a residual sum overwrite its operand, where nothing else can see that."""

from modelpress.api import Graph, Node
from modelpress_plugins.targets.mkldnn.dialect import NARROWING, RUN, WIDENING

NEW_BUFFER = {
    *(RUN, *NARROWING, *WIDENING),
    *("convolution", "linear", "matmul", "batch_norm", "layer_norm", "group_norm"),
    *("max_pool", "avg_pool", "add", "sub", "mul", "div", "size"),
    *("relu", "leaky_relu", "sigmoid", "tanh", "gelu", "silu", "hardswish", "hardsigmoid"),
}
"""Ops whose result never shares memory with a live operand. Any other might be a view."""


def accumulate_in_place(graph: Graph) -> bool:
    runs = [node for node in graph.walk() if node.op == RUN and node.args.get("binary") == "add"]
    safe = [run for run in runs if _may_overwrite(run)]
    for run in safe:
        run.update(in_place=True)
    return bool(safe)


def _may_overwrite(run: Node) -> bool:
    other, block = run["other"], run.block
    assert block is not None
    # Inputs and constants have no producer, and what an outer block made a loop reads again.
    maker = other.producer
    if maker is None or maker.block is not block or maker.op not in NEW_BUFFER:
        return False
    if run["input"] is other:
        return False
    earlier = block.nodes[: block.nodes.index(run)]
    return all(user is run or (user.op in NEW_BUFFER and user in earlier) for user in other.users)
