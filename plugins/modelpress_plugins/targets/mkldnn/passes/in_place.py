"""Letting a residual sum overwrite its operand, where nothing else can see that."""

from modelpress.api import Builder, Node, Op, rewrite
from modelpress_plugins.targets.mkldnn.dialect import NARROWING, RUN, WIDENING

NEW_BUFFER = {
    *(RUN, *NARROWING, *WIDENING),
    *("convolution", "linear", "matmul", "batch_norm", "layer_norm", "group_norm"),
    *("max_pool", "avg_pool", "add", "sub", "mul", "div", "size"),
    *("relu", "leaky_relu", "sigmoid", "tanh", "gelu", "silu", "hardswish", "hardsigmoid"),
}
"""Ops whose result never shares memory with a live operand. Any other might be a view."""


@rewrite(pattern=Op(RUN))
def accumulate_in_place(builder: Builder, run: Node) -> Node | None:
    if run.args.get("binary") != "add" or run["input"] is run["other"]:
        return None
    other, block = run["other"], builder.block
    # Inputs and constants have no producer, and what an outer block made a loop reads again.
    maker = other.producer
    if maker is None or maker.block is not block or maker.op not in NEW_BUFFER:
        return None
    earlier = block.nodes[: block.nodes.index(run)]
    if not all(user is run or (user.op in NEW_BUFFER and user in earlier) for user in other.users):
        return None
    run.update(in_place=True)
    return run
