"""What the int8 kernels of a runtime for QDQ models can do, which decides where quantizers go."""

from modelpress.api import Grid, GridSpec, IntegerKernels, Node, Value

UINT8 = GridSpec(symmetric=False)

SAME_GRID = frozenset(
    {"max_pool", "reshape", "permute", "squeeze", "unsqueeze", "slice", "split", "select"}
)
"""Ops that only move or pick integers."""

NEW_GRID = frozenset({"add", "cat", "avg_pool", "adaptive_avg_pool", "mean"})
"""Ops that compute on integers, and round the result anew."""


def integer_operands(node: Node) -> list[Value]:
    floats = [value for value in node.inputs if value.dtype == "float32"]
    if node.op == "mean":
        rank = node["input"].rank
        return floats if rank > 3 and sorted(node["dims"]) == list(range(2, rank)) else []
    return floats if node.op in SAME_GRID | NEW_GRID else []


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


ONNX_RUNTIME = IntegerKernels(
    grid=lambda value: Grid.of(value, UINT8),
    result=integer_result,
    operands=integer_operands,
    same_grid=SAME_GRID,
    always_round=("convolution",),
)
