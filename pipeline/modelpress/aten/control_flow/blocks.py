"""Branches and loops. What shapes and constants decide is unrolled; the rest becomes blocks."""

from collections.abc import Callable, Sequence
from typing import Any

from modelpress.aten.calls.dispatch import Dispatcher
from modelpress.aten.control_flow.block_outputs import flatten, join, rebuild, snapshot, types_of
from modelpress.aten.emitting.scalars import Scalar, convert
from modelpress.aten.errors import Raised
from modelpress.aten.mutation.memory import Cell, values_of
from modelpress.ir.graph import Block, Node
from modelpress.ir.types import TensorType

Body = Callable[[Any, list[Any]], tuple[Any, list[Any]]]
"""From the index and the carried variables to the condition and their new values."""

ENDLESS = 2**63 - 1
_MOST_UNROLLED = 512


def _truth(calls: Dispatcher, condition: Any) -> Any:
    return convert(calls.g.item(values_of(condition)), "bool")


def _discard(block: Block) -> None:
    Node("discarded", {}, blocks=[block]).remove()


class _Path:
    """One side of a branch, captured into a block of its own with its writes held back."""

    def __init__(self, calls: Dispatcher, path: Callable[[], Any]) -> None:
        self.block = Block(calls.g.graph)
        try:
            with calls.journal.undone() as self.writes, calls.g.inside(self.block):
                self.result = path()
                self._result = snapshot(self.result)
                self._contents = {cell: snapshot(cell.content) for cell in calls.journal.touched()}
        except Raised:
            _discard(self.block)
            raise

    def state(self, cells: Sequence[Cell]) -> Any:
        own = self._contents
        return self._result, [own[c] if c in own else snapshot(c.content) for c in cells]


def branch(calls: Dispatcher, condition: Any, then: Callable[[], Any], otherwise: Any) -> Any:
    """A side that raises is a check on the input, and the graph is for inputs that pass it."""
    g, condition = calls.g, _truth(calls, condition)
    if not isinstance(condition, Scalar):
        return then() if condition else otherwise()
    try:
        first = _Path(calls, then)
    except Raised:
        return otherwise()
    try:
        second = _Path(calls, otherwise)
    except Raised:
        g.splice(first.block)
        for cell, content in first.writes.items():
            cell.set(content)
        return first.result
    cells = list(dict.fromkeys([*first.writes, *second.writes]))
    blocks, states = [first.block, second.block], [first.state(cells), second.state(cells)]
    template = join(*states)
    for block, state in zip(blocks, states, strict=True):
        with g.inside(block):
            block.outputs = flatten(g, template, state)
    node = g.builder.node("if", {"condition": condition.value}, types_of(template), blocks)
    return _restore(calls, template, cells, node.outputs)


def _restore(calls: Dispatcher, template: Any, cells: Sequence[Cell], values: Any) -> Any:
    variables, contents = rebuild(calls, template, iter(values))
    for cell, content in zip(cells, contents, strict=True):
        cell.set(content)
    return variables


def loop(calls: Dispatcher, count: Any, condition: Any, carried: list[Any], body: Body) -> Any:
    done, condition = 0, _truth(calls, condition)
    short = isinstance(count, int) and (count <= _MOST_UNROLLED or count == ENDLESS)
    while short and done < min(count, _MOST_UNROLLED) and condition is True:
        condition, carried = body(done, carried)
        done, condition = done + 1, _truth(calls, condition)
    if condition is False or (isinstance(count, int) and done >= count):
        return carried

    def rest(index: Any, variables: list[Any]) -> tuple[Any, list[Any]]:
        return body(index + done, variables)

    return _carry(calls, count if count == ENDLESS else count - done, condition, carried, rest)


def _carry(calls: Dispatcher, count: Any, condition: Any, carried: list[Any], body: Body) -> Any:
    """Assume that nothing changes, capture the body, and carry what did, until that holds."""
    g = calls.g
    cells: list[Cell] = []
    initial: tuple[Any, list[Any]] = (snapshot(carried), [])
    template = initial
    while True:
        block = Block(g.graph)
        with calls.journal.undone(), g.inside(block):
            index = Scalar(g, block.add_input("index", TensorType("int64", ())))
            inputs = [block.add_input("carried", type) for type in types_of(template)]
            again, variables = body(index, _restore(calls, template, cells, inputs))
            more = [cell for cell in calls.journal.touched() if cell not in cells]
            cells += more
            final = (snapshot(variables), [snapshot(cell.content) for cell in cells])
            again = g.tensor(_truth(calls, again))
        before = [snapshot(cell.content) for cell in more]
        initial = (initial[0], initial[1] + before)
        assumed, template = template, join((template[0], template[1] + before), final)
        if template == assumed:
            break
        _discard(block)
    with g.inside(block):
        block.outputs = [again, *flatten(g, template, final)]
    args: dict[str, Any] = {"count": g.tensor(count), "condition": g.tensor(condition)}
    args["carried"] = flatten(g, template, initial)
    node = g.builder.node("loop", args, types_of(template), [block])
    return _restore(calls, template, cells, node.outputs)
