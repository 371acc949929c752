"""Unary and binary elementwise ops."""

from modelpress.api import Node, Value
from modelpress_plugins.targets.onnx.emitter import Emitter, Rule, Tensor
from modelpress_plugins.targets.onnx.rules.dtypes import is_float, narrowed, wide_dtype, widened

_UNARY = ("abs", "neg", "sign", "exp", "log", "sqrt", "reciprocal", "erf", "sin", "cos")
_NUMERIC = {op: op.capitalize() for op in (*_UNARY, "add", "sub", "mul", "div", "pow")}
_NUMERIC |= {"maximum": "Max", "minimum": "Min"}
_COMPARISONS = {
    "eq": "Equal",
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
}
_LOGICAL = {"logical_not": "Not", "logical_and": "And", "logical_or": "Or", "logical_xor": "Xor"}
_TO_WHOLE = {"floor": "Floor", "ceil": "Ceil", "round": "Round"}


def _operands(node: Node) -> list[Value]:
    return [node[name] for name in ("input", "other") if name in node.args]


def _wide_operands(onnx: Emitter, node: Node) -> list[Tensor]:
    return [widened(onnx, value) for value in _operands(node)]


def numeric(onnx: Emitter, node: Node) -> Tensor:
    result = getattr(onnx, _NUMERIC[node.op])(*_wide_operands(onnx, node))
    return narrowed(onnx, result, node.output)


def comparison(onnx: Emitter, node: Node) -> Tensor:
    return getattr(onnx, _COMPARISONS[node.op])(*_wide_operands(onnx, node))


def logical(onnx: Emitter, node: Node) -> Tensor:
    return getattr(onnx, _LOGICAL[node.op])(*(onnx.cast(x, "bool") for x in _operands(node)))


def to_whole(onnx: Emitter, node: Node) -> Tensor:
    x = node["input"]
    return getattr(onnx, _TO_WHOLE[node.op])(x) if is_float(x) else x


def trunc(onnx: Emitter, node: Node) -> Tensor:
    x = node["input"]
    if not is_float(x):
        return x
    return onnx.Where(onnx.Less(x, onnx.constant(0, x.dtype)), onnx.Ceil(x), onnx.Floor(x))


def _as_float(onnx: Emitter, x: Value) -> Tensor:
    return x if x.dtype == "float64" else onnx.cast(x, "float32")


def fmod(onnx: Emitter, node: Node) -> Tensor:
    a, b = _wide_operands(onnx, node)
    if is_float(node.output):
        return onnx.Mod(a, b, fmod=1)
    # ONNX Runtime's integer fmod goes through floating point, which drops the low bits.
    return narrowed(onnx, onnx.Mul(onnx.Sign(a), onnx.Mod(onnx.Abs(a), onnx.Abs(b))), node.output)


def _rounded_up(onnx: Emitter, rest: Tensor, divisor: Value) -> Tensor:
    """Where a division that rounds toward zero, leaving `rest`, went past the floor."""
    return onnx.Less(onnx.Mul(rest, onnx.Sign(divisor)), onnx.constant(0, divisor.dtype))


def remainder(onnx: Emitter, node: Node) -> Tensor:
    if not is_float(node.output):
        return narrowed(onnx, onnx.Mod(*_wide_operands(onnx, node)), node.output)
    rest, b = fmod(onnx, node), node["other"]
    return onnx.Where(_rounded_up(onnx, rest, b), onnx.Add(rest, b), rest)


def floor_divide(onnx: Emitter, node: Node) -> Tensor:
    """Take the remainder off first: Div truncates integers, and floor(1 / 0.1) is 10, not 9."""
    a, b = _wide_operands(onnx, node)
    if not is_float(node.output):
        return narrowed(onnx, onnx.Div(onnx.Sub(a, onnx.Mod(a, b)), b), node.output)
    dtype, rest = node.output.dtype, fmod(onnx, node)
    truncated = onnx.Round(onnx.Div(onnx.Sub(a, rest), b))
    floor = onnx.Sub(truncated, onnx.cast(_rounded_up(onnx, rest, node["other"]), dtype))
    return onnx.Where(onnx.Equal(b, onnx.constant(0, dtype)), onnx.Div(a, b), floor)


def where(onnx: Emitter, node: Node) -> Tensor:
    return narrowed(onnx, onnx.Where(node["condition"], *_wide_operands(onnx, node)), node.output)


def arange(onnx: Emitter, node: Node) -> Tensor:
    bounds = [node[name] for name in ("start", "end", "step")]
    if is_float(node.output):
        # As torch does; in float32 the count can be off by one, and the steps' errors add up.
        steps = onnx.Range(*(onnx.cast(bound, "float64") for bound in bounds))
        return onnx.cast(steps, node.output.dtype)
    steps = onnx.Range(*(onnx.cast(bound, wide_dtype(bound)) for bound in bounds))
    return narrowed(onnx, steps, node.output)


RULES: dict[str, Rule] = {
    **dict.fromkeys(_NUMERIC, numeric),
    **dict.fromkeys(_COMPARISONS, comparison),
    **dict.fromkeys(_LOGICAL, logical),
    **dict.fromkeys(_TO_WHOLE, to_whole),
    "ne": lambda onnx, node: onnx.Not(onnx.Equal(*_wide_operands(onnx, node))),
    "rsqrt": lambda onnx, node: onnx.Reciprocal(onnx.Sqrt(node["input"])),
    "trunc": trunc,
    "isnan": lambda onnx, node: onnx.IsNaN(_as_float(onnx, node["input"])),
    "isinf": lambda onnx, node: onnx.IsInf(_as_float(onnx, node["input"])),
    "fmod": fmod,
    "remainder": remainder,
    "floor_divide": floor_divide,
    "where": where,
    "arange": arange,
}
