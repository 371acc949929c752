"""Computing only the position that is read.

A classifier takes one token from a transformer's last block. Since most of the block works on
each token alone, it need only run for that one: select(f(x)) = f(select(x)).
"""

from collections.abc import Callable
from typing import NamedTuple

from modelpress.ir.graph import Graph, Node, Value
from modelpress.ops.builder import Builder
from modelpress.ops.registry import ops_tagged
from modelpress.passes.dead_code import remove_dead_code


class Position(NamedTuple):
    dim: int
    at: int


Sources = dict[str, int] | None
"""For a dim of a node's output, the dim of each argument that it comes from; None if it mixes."""
Rules = dict[str, Callable[[Node, int], Sources]]


def compute_single_positions(graph: Graph) -> bool:
    """A pass: where one position of a value is all that is read, the ops before compute only it."""
    rules: Rules = dict.fromkeys(ops_tagged("elementwise"), _broadcast) | _SOURCES
    wanted = _wanted_positions(graph, rules)
    if not any(value.producer and value.producer.op == "linear" for value in wanted):
        return False
    narrow: dict[Value, Value] = {}
    for node in list(graph.nodes):
        if _selection(node) and node["input"] in narrow:
            whole = {"index": 0} if node.op == "select" else {"start": 0, "end": 1}
            node.update(input=narrow[node["input"]], **whole)
        elif node.outputs and node.outputs[0] in wanted:
            narrow[node.output] = _narrowed(node, wanted[node.output], narrow, rules)
    remove_dead_code(graph)
    return True


def _wanted_positions(graph: Graph, rules: Rules) -> dict[Value, Position]:
    """The values of which every reader needs the same one position, and that can be cut to it."""
    wanted: dict[Value, Position] = {}
    for node in reversed(graph.nodes):
        if node.op in rules:
            value = node.output
            asked = {at for user in value.users for at in _asked(user, value, wanted, rules)}
            position = asked.pop() if len(asked) == 1 else None
            if position is None or value.shape[position.dim] == 1:
                continue
            if rules[node.op](node, position.dim) is not None:
                wanted[value] = position
    return wanted


def _asked(
    user: Node, value: Value, wanted: dict[Value, Position], rules: Rules
) -> list[Position | None]:
    if user.block is not None and user.block is user.block.graph and _selection(user):
        return [_selection(user)]
    if not user.outputs or user.outputs[0] not in wanted:
        return [None]
    dim, at = wanted[user.output]
    sources = rules[user.op](user, dim) or {}
    names = [name for name, argument in user.args.items() if argument is value]
    return [Position(sources[name], at) if name in sources else None for name in names] or [None]


def _selection(node: Node) -> Position | None:
    if node.op == "select" and isinstance(node["index"], int):
        return Position(node["dim"], node["index"])
    if node.op == "slice" and (node["start"], node["end"]) in ((0, 1), (-1, None)):
        return Position(node["dim"], node["start"])
    return None


def _narrowed(node: Node, position: Position, narrow: dict[Value, Value], rules: Rules) -> Value:
    builder, args = Builder.at(node), dict(node.args)
    for name, dim in (rules[node.op](node, position.dim) or {}).items():
        whole = args[name]
        bounds = {"start": position.at, "end": position.at + 1 or None, "step": 1}
        args[name] = narrow.get(whole) or builder.op("slice", input=whole, dim=dim, **bounds)
        args[name].range = whole.range
    if node.op == "reshape":
        args["shape"] = [1 if d == position.dim else n for d, n in enumerate(args["shape"])]
    result = builder.op(node.op, **args)
    result.range = node.output.range
    return result


def _broadcast(node: Node, dim: int, names: tuple[str, ...] = ()) -> Sources:
    sources = {}
    for name in names or node.args:
        value = node[name]
        axis = dim - node.output.rank + value.rank if isinstance(value, Value) else -1
        if axis >= 0 and value.shape[axis] != 1:
            # A size that only running can tell may turn out to be a 1 that is broadcast.
            if value.shape[axis] is None or value.shape[axis] != node.output.shape[dim]:
                return None
            sources[name] = axis
    return sources


def _before_last(count: Callable[[Node], int]) -> Callable[[Node, int], Sources]:
    return lambda node, dim: {"input": dim} if dim < node.output.rank - count(node) else None


def _reshaped(node: Node, dim: int) -> Sources:
    leading = node.output.shape[: dim + 1]
    is_kept = None not in leading and node["input"].shape[: dim + 1] == leading
    return {"input": dim} if is_kept else None


_SOURCES: Rules = {
    "linear": _before_last(lambda node: 1),
    "layer_norm": _before_last(lambda node: len(node["normalized_shape"])),
    "permute": lambda node, dim: {"input": node["dims"][dim]},
    "reshape": _reshaped,
    "scaled_dot_product_attention": lambda node, dim: (
        _broadcast(node, dim, ("query", "attn_mask")) if dim == 2 else None
    ),
}
