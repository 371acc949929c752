"""Rules for the ops that are functions in pnnx. A rule returns an operand for each output."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from modelpress.api import Node, Value
from modelpress_plugins.targets.pnnx.emitter import Emitter
from modelpress_plugins.targets.pnnx.expressions import UNARY
from modelpress_plugins.targets.pnnx.operators import TO_THE_END, Operand
from modelpress_plugins.targets.pnnx.param import literal_of

Rule: TypeAlias = Callable[[Emitter, Node], Any]

_DTYPES = {"float32": "float", "float64": "double", "float16": "half", "int64": "long"}
_LINEAR_MODES = {1: "linear", 2: "bilinear", 3: "trilinear"}


def direct(type: str, **renamed: str) -> Rule:
    """The op's arguments as they are, some under other names. `{}` is its number of axes."""

    def rule(pnnx: Emitter, node: Node) -> list[Operand]:
        arguments = {renamed.get(key, key): item for key, item in node.args.items()}
        axes = len(node.args.get("kernel_size") or node.args.get("output_size") or ())
        return pnnx.add(type.format(axes), outputs=len(node.outputs), **arguments)

    return rule


def _expression(function: str) -> Rule:
    def rule(pnnx: Emitter, node: Node) -> Operand:
        operands = [node[key] for key in ("input", "other") if key in node.args]
        if all(value.rank == 0 for value in operands) and node.output.dtype != "int64":
            operands = list(map(pnnx.operand, operands))  # A bare number would lose its dtype.
        return pnnx.expression(f"{function}({','.join(['{}'] * len(operands))})", *operands)

    return rule


def _comparison(pnnx: Emitter, node: Node) -> Operand:
    other = node["other"]
    number = literal_of(other.data) if other.data is not None and other.rank == 0 else None
    other = other if number is None else number
    return pnnx.add(f"torch.{node.op}", input=node["input"], other=other)


def _number(pnnx: Emitter, size: int | Value | None) -> Any:
    if isinstance(size, Value):
        return pnnx.expression("int({})", size)
    return TO_THE_END if size is None else max(-TO_THE_END, min(size, TO_THE_END))


def _slice(pnnx: Emitter, node: Node) -> Operand:
    bounds = {"start": _number(pnnx, node["start"]), "end": _number(pnnx, node["end"])}
    type = "Tensor.slice" if node.op == "slice" else "Tensor.slice_copy"
    inputs = [node[key] for key in ("input", "src") if key in node.args]
    return pnnx.add(type, *inputs, dim=node["dim"], step=node["step"], **bounds)


def _reshape(pnnx: Emitter, node: Node) -> Operand:
    old, new = node["input"].shape, node.output.shape
    lost = len(old) - len(new)
    for start in reversed(range(len(new) if lost > 0 else 0)):
        # Where several axes would do, the usual choice is all but the batch.
        start = 1 if len(new) == 2 and old[0] == new[0] else start
        end = start + lost
        kept = old[:start] + old[end + 1 :]
        if None not in kept and kept == new[:start] + new[start + 1 :]:
            end = -1 if end == len(old) - 1 else end
            return pnnx.add("torch.flatten", input=node["input"], start_dim=start, end_dim=end)
    return pnnx.add("Tensor.reshape", input=node["input"], shape=node["shape"])


def _permute(pnnx: Emitter, node: Node) -> Operand:
    moved = [axis for axis, dim in enumerate(node["dims"]) if axis != dim]
    if len(moved) == 2:
        return pnnx.add("torch.transpose", input=node["input"], dim0=moved[0], dim1=moved[1])
    return pnnx.add("Tensor.permute", input=node["input"], dims=node["dims"])


def _reduction(pnnx: Emitter, node: Node) -> Operand:
    result, dims = node["input"], sorted(node["dims"])
    if not dims:  # Torch would take no axes for all of them.
        return pnnx.add("torch.clone", input=result)
    for dim in dims[::-1] if node.op == "prod" else [dims]:
        result = pnnx.add(f"torch.{node.op}", input=result, dim=dim, keepdim=node["keepdim"])
    return _in_dtype(pnnx, node, result)


def _in_dtype(pnnx: Emitter, node: Node, result: Operand) -> Operand:
    """Torch sums narrow integers into int64, whatever the graph says."""
    dtype = node.output.dtype
    is_widened = dtype != "int64" and np.dtype(dtype).kind != "f"
    return pnnx.add("Tensor.to", input=result, dtype=dtype_name(dtype)) if is_widened else result


def dtype_name(dtype: str) -> str:
    return f"torch.{_DTYPES.get(dtype, dtype)}"


def _index_select(pnnx: Emitter, node: Node) -> Operand:
    index = node["index"]
    if index.rank == 1 and index.data is not None and (index.data >= 0).all():
        return direct("torch.index_select")(pnnx, node)
    skipped = [pnnx.add("prim::Constant", value=None) for _ in range(node["dim"])]
    indices = pnnx.add("prim::ListConstruct", *skipped, index)
    return pnnx.add("aten::index.Tensor", node["input"], indices=indices)


def resize_arguments(node: Node) -> dict[str, Any]:
    mode, scales = node["mode"], node["scales"]
    mode = {"linear": _LINEAR_MODES[len(node["size"])], "cubic": "bicubic"}.get(mode, mode)
    arguments = {"mode": mode, "size": None if scales else node["size"], "scale_factor": scales}
    if not mode.startswith("nearest"):
        arguments["align_corners"] = bool(node["align_corners"])
    return arguments


def _interpolate(pnnx: Emitter, node: Node) -> Operand | None:
    axes = zip(node["input"].shape[2:], node["scales"] or (), node["size"], strict=False)
    for old, scale, new in axes:
        if isinstance(old, int) and isinstance(new, int) and math.floor(old * scale) != new:
            return None
    return pnnx.add("F.interpolate", input=node["input"], **resize_arguments(node))


def _avg_pool(pnnx: Emitter, node: Node) -> Operand:
    given = {key: item for key, item in node.args.items() if item is not None}
    return pnnx.add(f"F.avg_pool{len(node['stride'])}d", **given)


def _pad(pnnx: Emitter, node: Node) -> Operand:
    pad, mode, rank = list(node["pad"]), node["mode"], node["input"].rank
    if mode != "constant":  # These modes want every axis but a batch and the channels.
        pad += [0] * (2 * (rank - 2) - len(pad))
    value = node["value"] if mode == "constant" else None
    return pnnx.add("F.pad", input=node["input"], pad=pad or [0, 0], mode=mode, value=value)


def _fake_quantize(pnnx: Emitter, node: Node) -> Operand:
    grid = {name: item for name, item in node.args.items() if name != "input"}
    return pnnx.add("aten::fake_quantize_per_tensor_affine", node["input"], **grid)


def _full(pnnx: Emitter, node: Node) -> Operand:
    size, dtype = node["size"] or pnnx.expression("[]"), dtype_name(node["dtype"])
    return pnnx.add("torch.full", size=size, fill_value=node["value"], dtype=dtype)


def _arange(pnnx: Emitter, node: Node) -> Operand:
    bounds = [pnnx.add("Tensor.item", node[key]) for key in ("start", "end", "step")]
    return pnnx.add("torch.arange", *bounds, dtype=dtype_name(node.output.dtype))


_ACTIVATIONS = (
    *("relu", "sigmoid", "tanh", "silu", "mish", "hardswish", "hardsigmoid", "gelu", "leaky_relu"),
    *("elu", "softplus", "softmax", "log_softmax", "scaled_dot_product_attention"),
)
_TORCH_FUNCTIONS = (
    *("clamp", "isnan", "isinf", "logical_not", "logical_and", "logical_or", "logical_xor"),
    *("where", "matmul", "flip", "squeeze", "unsqueeze", "gather", "nonzero", "argmax", "argmin"),
)
_ARITHMETIC = (
    *("add", "sub", "mul", "div", "floor_divide", "remainder", "fmod", "pow", "maximum", "minimum"),
)

RULES: dict[str, Rule] = {
    **{op: _expression(op) for op in (*sorted(UNARY), *_ARITHMETIC)},
    **{op: direct(f"F.{op}") for op in _ACTIVATIONS},
    **{op: direct(f"torch.{op}") for op in _TORCH_FUNCTIONS},
    **dict.fromkeys(("eq", "ne", "lt", "le", "gt", "ge"), _comparison),
    **dict.fromkeys(("sum", "mean", "prod", "amax", "amin"), _reduction),
    **{op: direct(f"F.{op}{{}}d") for op in ("max_pool", "adaptive_avg_pool", "adaptive_max_pool")},
    "cumsum": lambda pnnx, node: _in_dtype(pnnx, node, direct("torch.cumsum")(pnnx, node)[0]),
    "avg_pool": _avg_pool,
    "interpolate": _interpolate,
    "pad": _pad,
    "reshape": _reshape,
    "permute": _permute,
    "expand": direct("Tensor.expand", size="sizes"),
    "repeat": direct("Tensor.repeat", repeats="sizes"),
    "cat": lambda pnnx, node: pnnx.add("torch.cat", *node["tensors"], dim=node["dim"]),
    "split": direct("torch.split", input="tensor", sizes="split_size_or_sections"),
    "size": lambda pnnx, node: pnnx.expression("size({},{})", node["input"], node["dim"]),
    "to": lambda pnnx, node: pnnx.add(
        "Tensor.to", input=node["input"], dtype=dtype_name(node["dtype"]), copy=False
    ),
    "slice": _slice,
    "slice_scatter": _slice,
    "select": lambda pnnx, node: pnnx.add(
        "Tensor.select", input=node["input"], dim=node["dim"], index=_number(pnnx, node["index"])
    ),
    "index_select": _index_select,
    "topk": lambda pnnx, node: pnnx.add(
        "torch.topk", **{**node.args, "k": _number(pnnx, node["k"])}, sorted=True, outputs=2
    ),
    "full": _full,
    "fake_quantize": _fake_quantize,
    "arange": _arange,
}
