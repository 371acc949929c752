"""What the int8 kernels of a runtime for QDQ models can do, which decides where quantizers go."""

from modelpress.api import Grid, GridSpec, IntegerKernels, Node, Value, is_quantized, rounded_result

UINT8 = GridSpec(symmetric=False)

SAME_GRID = frozenset(
    {"max_pool", "reshape", "permute", "squeeze", "unsqueeze", "slice", "split", "select"}
)
"""Ops that only move or pick integers."""

NEW_GRID = frozenset({"add", "cat", "avg_pool", "adaptive_avg_pool", "mean"})
"""Ops that compute on integers, and round the result anew."""

UNLIKE = 4
"""Parts of a concatenation are unlike if its range is this many times as wide as one of theirs."""

FLOORS = {"hardswish": -3.0, "gelu": -4.0, "silu": -8.0, "mish": -8.0}
"""Below these, an activation gives zero, or less than 0.003 from it."""


def integer_operands(node: Node) -> list[Value]:
    floats = [value for value in node.inputs if value.dtype == "float32"]
    if node.op == "mean":
        rank = node["input"].rank
        return floats if rank > 3 and sorted(node["dims"]) == list(range(2, rank)) else []
    if node.op == "cat" and _has_unlike_parts(node):
        # A layer that reads all of it has one grid anyway. A slice or a pool may need a finer one.
        return floats if all(map(is_quantized, node.output.users)) else []
    return floats if node.op in SAME_GRID | NEW_GRID else []


def _has_unlike_parts(cat: Node) -> bool:
    steps = [Grid.of(value, UINT8).scale for value in (*cat.inputs, cat.output) if value.range]
    return bool(steps) and max(steps) > UNLIKE * min(steps)


def integer_result(value: Value, activations: frozenset[str] = frozenset()) -> Value | None:
    """`activations` are those that a convolution applies before it rounds, besides clipping."""
    user, maker = value.sole_user, value.producer
    if maker is None or maker.op == "linear":
        return None
    if user is None or user.block is not maker.block:
        return value
    if user.op == "clamp":
        # Every grid holds zero, so it cannot stand in for bounds that leave zero out.
        low, high = user["min"], user["max"]
        fused = low is not None and high is not None and low <= 0 <= high
    else:
        fused = user.op == "relu" or (user.op in activations and maker.op == "convolution")
    return user.output if fused else value


def _result(value: Value) -> Value | None:
    """A convolution has to round. A sum, pool or concatenation that should not can run in float."""
    is_optional = value.producer is not None and value.producer.op in NEW_GRID
    return None if is_optional and rounded_result(value) is None else integer_result(value)


def _grid(value: Value) -> Grid:
    """Before an activation, no integers are spent on what it discards."""
    user = value.sole_user
    if user is None or (floor := _floor(value, user)) is None:
        return Grid.of(value, UINT8)
    assert value.range is not None
    low, high = value.range
    high = max(high, *((user.output.range or ()) if user.op in FLOORS else ()), 0.0)
    # A step lower, since rounding the zero point moves the grid's ends.
    return Grid.affine(max(low, floor - Grid.affine(floor, high).scale), high)


def _floor(value: Value, user: Node) -> float | None:
    """Below this, all of the value's numbers give the same result.

    In relu(x + y), that is every x below minus the largest y.
    """
    if user.op != "add":
        return FLOORS.get(user.op)
    activation, others = user.output.sole_user, [x for x in user.inputs if x is not value]
    if activation is None or activation.op != "relu" or not others or others[0].range is None:
        return None
    return -max(others[0].range[1], 0.0)


ONNX_RUNTIME = IntegerKernels(
    grid=_grid,
    result=_result,
    operands=integer_operands,
    same_grid=SAME_GRID,
    always_round=("convolution",),
)
