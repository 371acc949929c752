"""The ops, other than layers, that can work on uint8 or bfloat16 tensors."""

from modelpress.api import Node, Value, values_in

Table = dict[str, tuple[str, ...]]

_MOVING = ("reshape", "permute", "squeeze", "unsqueeze", "slice", "select", "flip", "max_pool")

INT8_OPS: Table = {**dict.fromkeys(_MOVING, ("input",)), "cat": ("tensors",)}
"""Those that only pick elements, so rounding before or after them is the same. By op, the
arguments that hold the elements."""

_ELEMENTWISE = ("relu", "clamp", "gelu", "silu", "hardswish", "hardsigmoid", "sigmoid", "tanh")

BF16_OPS: Table = {
    **INT8_OPS,
    **dict.fromkeys(_ELEMENTWISE, ("input",)),
    **dict.fromkeys(("split", "expand", "mean", "adaptive_avg_pool", "layer_norm"), ("input",)),
    **dict.fromkeys(("add", "mul"), ("input", "other")),
    "scaled_dot_product_attention": ("query", "key", "value"),
}
"""Also those whose torch kernels compute in float32 and round only their result."""


def elements_of(node: Node, table: Table) -> list[Value]:
    """The operands that would be narrow, or none if the op is not in the table."""
    return list(values_in([node[name] for name in table.get(node.op, ())]))
