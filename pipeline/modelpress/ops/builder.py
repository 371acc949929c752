"""Adding typed nodes to a graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from modelpress.ir.graph import Block, Node, Value
from modelpress.ir.types import ModuleCall, TensorType
from modelpress.ops.registry import infer


class Builder:
    """Adds nodes to a block, at its end or before one node, within one stack of module calls."""

    def __init__(
        self, block: Block, before: Node | None = None, scope: Sequence[ModuleCall] = ()
    ) -> None:
        self.block = block
        """The block that gets the nodes."""
        self.graph = block.graph
        """The graph that holds the block, which makes constants."""
        self.before = before
        """The node that new ones go before, or None for the block's end."""
        self.scope = tuple(scope)
        """The module calls that new nodes belong to, outermost first."""

    @classmethod
    def at(cls, node: Node) -> Builder:
        """Build just before `node`, as part of its layer."""
        assert node.block is not None
        return cls(node.block, node, node.scope)

    def op(self, op: str, /, **args: Any) -> Value:
        """Add a node with one output, whose type its trait infers."""
        (output,) = self.ops(op, **args)
        return output

    def ops(self, op: str, /, **args: Any) -> list[Value]:
        """Add a node with any number of outputs."""
        return self.node(op, args, infer(op, args)).outputs

    def node(
        self,
        op: str,
        args: dict[str, Any],
        types: Sequence[TensorType],
        blocks: Sequence[Block] = (),
    ) -> Node:
        """Add a node whose output types the caller knows."""
        stem = f"{self.scope[-1].path}.{op}" if self.scope else op
        outputs = [self.graph.new_value(stem, type) for type in types]
        return self.block.insert(Node(op, args, outputs, blocks, self.scope), self.before)
