"""The steps that run a block: which nodes run as one, and when each value can be freed."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from modelpress.ir.graph import Block, Node, Value, values_in

NONLINEAR_MODES = {"relu": "RELU", "sigmoid": "SIGMOID", "hardswish": "H_SWISH"}


class ScheduledNode(NamedTuple):
    """A node, or a convolution with the arguments and outputs of the chain fused into it."""

    node: Node
    args: Mapping[str, Any]
    outputs: Sequence[Value]


def schedule(block: Block, fuse: bool) -> list[tuple[ScheduledNode, list[Value]]]:
    """Each step in running order, with the block's own values that nothing reads after it."""
    steps = {node: ScheduledNode(node, node.args, node.outputs) for node in block.nodes}
    if fuse:
        for node in block.nodes:
            if node.op == "convolution" and not node["transposed"] and node.output.rank <= 4:
                _fuse_conv_bias(node, steps)
    last_use = dict.fromkeys(block.inputs if steps else (), 0)
    for position, step in enumerate(steps.values()):
        reads = [*values_in(step.args), *step.node.reads]
        last_use.update((value, position) for value in reads if value in last_use)
        last_use.update((value, position) for value in step.outputs)
    finished: list[list[Value]] = [[] for _ in steps]
    returned = set(block.outputs)
    for value, position in last_use.items():
        if value not in returned:
            finished[position].append(value)
    return list(zip(steps.values(), finished, strict=True))


def _fuse_conv_bias(convolution: Node, steps: dict[Node, ScheduledNode]) -> None:
    """Run nonlinear(convolution + z) as one step, in its last node's place, where z is ready."""

    def follower(node: Node) -> Node | None:
        user = node.output.sole_user
        return user if user in steps and steps[user].node is user else None

    chain, args = [convolution], dict(convolution.args)
    result = convolution.output
    if (add := follower(convolution)) and add.op == "add":
        z = add["other"] if add["input"] is result else add["input"]
        if z.type == result.type and None not in z.shape:
            chain.append(add)
            args["z"] = z
    if (activation := follower(chain[-1])) and activation.op in NONLINEAR_MODES:
        chain.append(activation)
        args["nonlinear_mode"] = NONLINEAR_MODES[activation.op]
    for node in chain[:-1]:
        del steps[node]
    steps[chain[-1]] = ScheduledNode(convolution, args, chain[-1].outputs)
