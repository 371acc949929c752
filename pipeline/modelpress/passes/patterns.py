"""Rewrites: a pattern, a check that may decline, and a replacement."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from modelpress.ir.graph import Graph, Node, Value
from modelpress.ops.builder import Builder
from modelpress.passes.dead_code import remove_dead_code
from modelpress.passes.driver import Pass

log = logging.getLogger(__name__)


class Op:
    """Matches a node of one of `ops` whose named arguments are made, in its block, as given."""

    def __init__(self, ops: str | Collection[str], /, **arguments: Op) -> None:
        self.ops = {ops} if isinstance(ops, str) else set(ops)
        """The names of the ops that match."""
        self.arguments = arguments
        """The pattern for the producer of each named argument."""

    def match(self, node: Node) -> list[Node] | None:
        """The matched nodes, in the order in which the pattern is written."""
        if node.op not in self.ops:
            return None
        nodes = [node]
        for name, pattern in self.arguments.items():
            value = node.args.get(name)
            producer = value.producer if isinstance(value, Value) else None
            found = pattern.match(producer) if producer and producer.block is node.block else None
            if found is None:
                return None
            nodes += found
        return nodes


@dataclass(frozen=True)
class Declined:
    """A rewrite's refusal. `--verbose` shows the reason."""

    reason: str
    """Why the match is left as it is."""


Result = Value | Sequence[Value] | Node | Declined | None


def rewrite(pattern: Op) -> Callable[[Callable[..., Result]], Pass]:
    """Turn `function(builder, *matched nodes)` into a pass.

    The function returns what replaces the outputs of the pattern's outermost node; the builder
    adds nodes just before that one. A new value takes over the range of the one it replaces.

    To keep those outputs and their names, it returns the node that now makes them: the outermost
    one after `update`, or a new one that is in no block yet. To change nothing, it returns
    `Declined`, or None if there is nothing to explain. Dead code is removed after any change.
    """

    def decorate(function: Callable[..., Result]) -> Pass:
        @functools.wraps(function)
        def apply(graph: Graph) -> bool:
            changed = False
            for node in graph.walk():
                nodes = pattern.match(node)
                if nodes is None:
                    continue
                result = function(Builder.at(node), *nodes)
                if isinstance(result, Declined):
                    log.debug("%s declined '%s': %s", function.__name__, node.layer, result.reason)
                elif result is not None:
                    _replace(nodes, [result] if isinstance(result, Value) else result)
                    changed = True
            if changed:
                remove_dead_code(graph)
            return changed

        return apply

    return decorate


def _replace(matched: list[Node], replacement: Sequence[Value] | Node) -> None:
    outermost = matched[0]
    if not isinstance(replacement, Node):
        for old, new in zip(outermost.outputs, replacement, strict=True):
            new.range = new.range or old.range
            old.replace_uses(new)
    elif replacement is not outermost:
        Builder.at(outermost).block.insert(replacement, outermost)
        outermost.remove()
    # At once, so that the next match sees the true number of users.
    for node in matched:
        if not any(value.users for value in node.outputs):
            node.remove()
