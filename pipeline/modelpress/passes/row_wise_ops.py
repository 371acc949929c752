"""Which ops work on each row of a tensor alone, so that more rows change nothing for the others."""

from collections.abc import Callable, Mapping

from modelpress.ir.graph import Node, Value
from modelpress.ops.registry import ops_tagged

_ALONG_AXES = (
    *("softmax", "log_softmax", "cumsum", "topk", "argmax", "argmin", "flip"),
    *("sum", "mean", "prod", "amax", "amin", "slice", "select", "split", "squeeze"),
)
_BY_SAMPLE = (
    *("convolution", "batch_norm", "group_norm", "prelu", "interpolate"),
    *("max_pool", "avg_pool", "adaptive_max_pool", "adaptive_avg_pool"),
)
_PARTIAL = (
    *("sqrt", "rsqrt", "log", "exp", "reciprocal", "div", "pow"),
    *("floor_divide", "remainder", "fmod"),
)
"""They give NaN or infinity for some finite operands, or fail."""


def _is_other_axis(node: Node, axis: int) -> bool:
    return axis not in (node["dims"] if "dims" in node.args else [node["dim"]])


_LEAVES_AXIS: dict[str, Callable[[Node, int], bool]] = {
    **dict.fromkeys(_ALONG_AXES, _is_other_axis),
    **dict.fromkeys(_BY_SAMPLE, lambda node, axis: axis == 0),
    **dict.fromkeys(("permute", "unsqueeze"), lambda node, axis: True),
    "linear": lambda node, axis: axis < node["input"].rank - 1,
    "matmul": lambda node, axis: axis < node["input"].rank - 1 and node["other"].rank == 2,
    "layer_norm": lambda node, axis: axis < node["input"].rank - len(node["normalized_shape"]),
    "index_select": _is_other_axis,
}
"""For ops whose `input` alone has rows: whether they leave the rows' axis as it is."""


def keeps_rows_apart(node: Node, axes: Mapping[Value, int]) -> bool:
    """`axes` has the axis of the rows, for each operand that has them."""
    keys = [key for key, item in node.args.items() if isinstance(item, Value) and item in axes]
    if _is_elementwise(node):
        places = {axis - value.rank for value, axis in axes.items()}
        others = [value for value in node.inputs if value not in axes]
        place = min(places)
        return len(places) == 1 and all(v.rank < -place or v.shape[place] == 1 for v in others)
    if node.op in ("cat", "slice_scatter"):
        parts = node["tensors"] if node.op == "cat" else [node["input"], node["src"]]
        return all(axes.get(part, node["dim"]) != node["dim"] for part in parts)
    if (node.op, keys) in (("embedding", ["indices"]), ("index_select", ["index"])):
        # The rows that are not chosen look up entry 1.
        table, dim = (node["weight"], 0) if node.op == "embedding" else (node["input"], node["dim"])
        return isinstance(size := table.shape[dim], int) and size > 1
    return (
        keys == ["input"]
        and node.op in _LEAVES_AXIS
        and _LEAVES_AXIS[node.op](node, axes[node["input"]])
    )


def operands_to_guard(node: Node) -> list[Value]:
    """Those of which not every finite number is valid."""
    if node.op in ("embedding", "index_select"):
        return [node["indices" if node.op == "embedding" else "index"]]
    return node.inputs if node.op in _PARTIAL or "::" in node.op else []


def _is_elementwise(node: Node) -> bool:
    import torch  # `modelpress.api` imports this module, and must not load it.

    from modelpress.ops.fallback import find_overload

    if node.op.startswith("aten::") and torch.Tag.pointwise in find_overload(node.op).tags:
        return True
    return node.op in ops_tagged("elementwise")
