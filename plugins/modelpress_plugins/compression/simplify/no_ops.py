"""Removing nodes that give back their input."""

from collections.abc import Callable

from modelpress.api import Graph, Node, Value


def _keeps_shape(node: Node) -> bool:
    """The number of elements is kept too, so one unknown size must be the same as well."""
    before, after = node["input"].shape, node.output.shape
    return before == after and before.count(None) <= (node.op == "reshape")


def _other_is(number: int) -> Callable[[Node], bool]:
    def check(node: Node) -> bool:
        other: Value = node["other"]
        if other.data is None or other.data.size != 1 or other.rank > node["input"].rank:
            return False
        return other.data.item() == number

    return check


def _is_unit_window(node: Node) -> bool:
    settings = {*node["kernel_size"], *node["stride"], node.args.get("divisor_override") or 1}
    return settings == {1} and not any(node["padding"])


_DOES_NOTHING: dict[str, Callable[[Node], bool]] = {
    "reshape": _keeps_shape,
    "expand": _keeps_shape,
    "slice": _keeps_shape,
    "adaptive_avg_pool": _keeps_shape,
    "adaptive_max_pool": _keeps_shape,
    "interpolate": lambda node: _keeps_shape(node) and set(node["scales"] or [1]) == {1},
    "max_pool": _is_unit_window,
    "avg_pool": _is_unit_window,
    "permute": lambda node: node["dims"] == sorted(node["dims"]),
    "repeat": lambda node: set(node["repeats"]) <= {1},
    "pad": lambda node: all(amount == 0 for amount in node["pad"]),
    "to": lambda node: node["dtype"] == node["input"].dtype,
    "clamp": lambda node: node["min"] is None and node["max"] is None,
    "relu": lambda node: getattr(node["input"].producer, "op", None) == "relu",
    "add": _other_is(0),
    "sub": _other_is(0),
    "mul": _other_is(1),
    "div": _other_is(1),
    "pow": _other_is(1),
}


def _passed_through(node: Node) -> Value | None:
    if node.op == "cat" and len(node["tensors"]) == 1:
        return node["tensors"][0]
    if node.op == "slice_scatter" and node["src"].shape == node["input"].shape:
        return None if None in node["src"].shape else node["src"]
    return node["input"] if node.op in _DOES_NOTHING and _DOES_NOTHING[node.op](node) else None


def remove_no_ops(graph: Graph) -> bool:
    changed = False
    for node in graph.walk():
        if (value := _passed_through(node)) is not None:
            node.output.replace_uses(value)
            node.remove()
            changed = True
    return changed
