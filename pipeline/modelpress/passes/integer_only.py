"""Where the quantizers of an integer-only scheme go.

Such a runtime's layers cannot give floats, so each one rounds its result: before an activation
that does more than clip, before a gate, and before an output. Activations, gates, sums and pools
between two layers run on integers too.
"""

import math

from modelpress.ir.graph import Graph, Node, Value
from modelpress.passes.placement import IntegerKernels, leaving_values, place_quantizers
from modelpress.passes.quantizers import Grid, insert_quantizer, is_quantized

HEADROOM = 2.0
"""A result that reaches an output gets this many times its calibrated range, since calibration sees
few of a model's strongest answers."""

_SAME_GRID = frozenset(
    {"reshape", "permute", "squeeze", "unsqueeze", "slice", "split", "select"}
    | {"max_pool", "pad", "interpolate"}
)
_NEW_GRID = frozenset(
    {"add", "sub", "mul", "cat", "mean", "avg_pool", "adaptive_avg_pool"}
    | {"relu", "leaky_relu", "sigmoid", "tanh", "hardsigmoid", "hardswish", "silu"}
)
_APPLY_CLIPS = ("convolution", "linear", "add", "sub", "mul")
_CLIPS = ((0, None), (0, 6), (-1, 1))
_FIXED_GRIDS = {
    "sigmoid": Grid(1 / 256, 0, 0, 255),
    "tanh": Grid(1 / 128, 128, 0, 255),
    "hardsigmoid": Grid.affine(0, 1),
}
_FLAT_OUTSIDE = {
    "hardswish": (-3.0, math.inf),
    "gelu": (-4.0, math.inf),
    "silu": (-8.0, math.inf),
    "mish": (-8.0, math.inf),
    "hardsigmoid": (-3.0, 3.0),
    "sigmoid": (-8.0, 8.0),
    "tanh": (-4.0, 4.0),
}
"""Beyond these, an activation changes by less than 0.003."""


def place_integer_only_quantizers(graph: Graph) -> bool:
    """A pass: add a `fake_quantize` wherever a scheme that is `integer_only` rounds."""
    leaving = leaving_values(graph)
    last = [_result(node.output) for node in graph.nodes if is_quantized(node)]
    kernels = IntegerKernels(
        grid=integer_only_grid,
        result=_result,
        operands=_operands,
        same_grid=_SAME_GRID,
        always_round=("convolution", "linear"),
    )
    changed = place_quantizers(graph, kernels)
    for value in last:
        if value in leaving and value.range and all(user.block is graph for user in value.users):
            insert_quantizer(value, integer_only_grid(value, HEADROOM), value.users)
    return changed


def integer_only_grid(value: Value, headroom: float = 1.0) -> Grid:
    """A value's grid under such a scheme. None of it is spent where the next activation is flat."""
    if value.producer is not None and value.producer.op in _FIXED_GRIDS:
        return _FIXED_GRIDS[value.producer.op]
    assert value.range is not None
    low, high = (headroom * end for end in value.range)
    if (user := value.sole_user) and user.op in _FLAT_OUTSIDE:
        floor, ceiling = _FLAT_OUTSIDE[user.op]
        high = min(high, ceiling)
        # A step lower, since rounding the zero point moves the grid's ends.
        low = max(low, floor - Grid.affine(floor, high).scale)
    return Grid.affine(low, high)


def _result(value: Value) -> Value:
    user, maker = value.sole_user, value.producer
    if user is None or maker is None or user.block is not maker.block:
        return value
    clips = user.op == "relu" or (user.op == "clamp" and (user["min"], user["max"]) in _CLIPS)
    return user.output if clips and maker.op in _APPLY_CLIPS else value


def _operands(node: Node) -> list[Value]:
    """A constant that is a single number is exact in integers, and any other is not."""
    if node.op not in _SAME_GRID | _NEW_GRID or not _has_integer_form(node):
        return []
    floats = [value for value in node.inputs if value.dtype == "float32"]
    return [value for value in floats if value.data is None or value.data.size > 1]


def _has_integer_form(node: Node) -> bool:
    if node.op == "relu":  # One that the op before it applies is no op of its own.
        return _result(node["input"]) is node["input"]
    if node.op == "pad":
        return not node["value"]
    return node.op != "interpolate" or node["mode"] != "cubic"
