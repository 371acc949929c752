"""Removing nodes that give back their input."""

from collections.abc import Callable

from modelpress.api import Builder, Node, Op, Value, rewrite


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


@rewrite(pattern=Op([*_DOES_NOTHING, "cat", "slice_scatter"]))
def remove_no_ops(builder: Builder, node: Node) -> Value | None:
    if node.op == "cat":
        return node["tensors"][0] if len(node["tensors"]) == 1 else None
    if node.op == "slice_scatter":
        shape = node["src"].shape
        return node["src"] if shape == node["input"].shape and None not in shape else None
    return node["input"] if _DOES_NOTHING[node.op](node) else None
