"""Carrying a write to a view up to the tensor that it was taken from."""

from collections.abc import Callable

from modelpress.aten.emitting.emitter import Emitter
from modelpress.aten.emitting.scalars import Scalar
from modelpress.ir.graph import Node, Value


def write_back(g: Emitter, base: Value, take: Callable[[Value], Value], new: Value) -> Value:
    """What `base` becomes when its view `take(base)` is given the value `new`."""
    steps, current = [], take(base)
    while current is not base:
        node = current.producer
        if node is None or node.op not in _INVERSES:
            return _scatter(g, base, take, new)
        steps.append((node, current))
        current = node["input"]
    for node, view in steps:
        new = _INVERSES[node.op](g, node, view, new)
    return new


def _scatter(g: Emitter, base: Value, take: Callable[[Value], Value], new: Value) -> Value:
    """Taking the same view of the elements' positions shows where any view's elements belong."""
    positions = take(g.reshape(g.arange(0, g.numel(base)), g.sizes(base)))
    flat, index, src = (g.reshape(value, [-1]) for value in (base, positions, new))
    result = g.op("aten::scatter.src", self=flat, dim=0, index=index, src=src)
    return g.reshape(result, g.sizes(base))


def _unselect(g: Emitter, node: Node, view: Value, new: Value) -> Value:
    base, dim, index = node["input"], node["dim"], node["index"]
    start = Scalar(g, index) if isinstance(index, Value) else index
    if isinstance(start, Scalar) or start < 0:
        start = start % g.size(base, dim)
    src = g.unsqueeze(new, dim)
    return g.op("slice_scatter", input=base, src=src, dim=dim, start=start, end=start + 1, step=1)


def _unsplit(g: Emitter, node: Node, view: Value, new: Value) -> Value:
    parts = [new if part is view else part for part in node.outputs]
    return g.op("cat", tensors=parts, dim=node["dim"])


def _unpermute(g: Emitter, node: Node, view: Value, new: Value) -> Value:
    return g.permute(new, [node["dims"].index(dim) for dim in range(new.rank)])


_INVERSES: dict[str, Callable[[Emitter, Node, Value, Value], Value]] = {
    "reshape": lambda g, node, view, new: g.reshape(new, g.sizes(node["input"])),
    "squeeze": lambda g, node, view, new: g.unsqueeze(new, node["dim"]),
    "unsqueeze": lambda g, node, view, new: g.squeeze(new, node["dim"]),
    "slice": lambda g, node, view, new: g.op("slice_scatter", src=new, **node.args),
    "select": _unselect,
    "split": _unsplit,
    "permute": _unpermute,
}
