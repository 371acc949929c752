"""Finding the places where tokens can go: after the residual sum of each self-attention."""

from dataclasses import dataclass

from modelpress.api import Graph, InputError, Node, Value
from modelpress_plugins.compression.merge_tokens.token_axes import ATTENTION, TokenAxes


@dataclass(frozen=True)
class Block:
    layer: str
    attention: str
    """The name of its attention's result."""
    stream: str
    """The name of the sum, which is [batch, token, channel]."""


def find_blocks(graph: Graph) -> tuple[list[Block], TokenAxes]:
    """The blocks from the first one after which tokens can be followed to the outputs."""
    found = {
        node: stream
        for node in graph.nodes
        if node.op == ATTENTION and (stream := _residual_sum(node)) is not None
    }
    reasons = []
    # In the last block alone, little is left to save.
    for stream in list(found.values())[: max(1, len(found) - 1)]:
        try:
            axes = TokenAxes(graph, stream)
        except InputError as error:
            reasons.append(str(error))
            continue
        blocks = [
            Block(node.layer, node.output.name, value.name)
            for node, value in found.items()
            if axes.of(value) == (1, 0) and _is_only_way(graph, value, axes)
        ]
        if blocks:
            return blocks, axes
    reasons.append(
        "the graph has no residual self-attention without a mask, on a fixed number of tokens"
    )
    raise InputError(f"no tokens can be merged: {reasons[0]}. Or remove the stage.")


def _residual_sum(attention: Node) -> Value | None:
    batch, _, count, _ = attention["key"].shape
    is_plain = attention["attn_mask"] is None and attention["query"].shape == attention["key"].shape
    if not is_plain or not isinstance(count, int) or attention.output.dtype != "float32":
        return None
    value = attention.output
    while (user := value.sole_user) is not None and len(user.outputs) == 1:
        if user.op == "add" and all(operand.data is None for operand in user.inputs):
            shape = user.output.shape
            return user.output if len(shape) == 3 and shape[:2] == (batch, count) else None
        value = user.output
    return None


def _is_only_way(graph: Graph, stream: Value, axes: TokenAxes) -> bool:
    """Whether no other value carries tokens past this one."""
    assert stream.producer is not None
    later = graph.nodes[graph.nodes.index(stream.producer) + 1 :]
    made = {stream, *(value for node in later for value in node.outputs)}
    return all(value in made or not axes.of(value) for node in later for value in node.reads)
