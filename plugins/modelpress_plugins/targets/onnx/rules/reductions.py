"""Reductions along axes."""

from modelpress.api import Node
from modelpress_plugins.targets.onnx.emitter import Emitter, Rule, Tensor
from modelpress_plugins.targets.onnx.rules.dtypes import narrowed, wide_dtype, widened

_REDUCTIONS = {"sum": "Sum", "mean": "Mean", "prod": "Prod", "amax": "Max", "amin": "Min"}
_POSITIONS = {"argmax": "ArgMax", "argmin": "ArgMin"}


def reduction(onnx: Emitter, node: Node) -> Tensor:
    x, dims = node["input"], node["dims"]
    result = onnx.cast(x, wide_dtype(node.output))
    if node.op == "mean" and x.rank > 3 and sorted(dims) == list(range(2, x.rank)):
        # Unlike ReduceMean, this has int8 kernels and keeps a convolution's memory layout.
        result = onnx.GlobalAveragePool(result)
        return result if node["keepdim"] else onnx.Flatten(result, axis=1)
    if dims and x.rank:
        result = onnx.reduce(f"Reduce{_REDUCTIONS[node.op]}", result, dims, node["keepdim"])
    return narrowed(onnx, result, node.output)


def position(onnx: Emitter, node: Node) -> Tensor:
    op = getattr(onnx, _POSITIONS[node.op])
    return op(widened(onnx, node["input"]), axis=node["dim"], keepdims=int(node["keepdim"]))


def cumsum(onnx: Emitter, node: Node) -> Tensor:
    sums = onnx.CumSum(onnx.cast(node["input"], wide_dtype(node.output)), node["dim"])
    return narrowed(onnx, sums, node.output)


RULES: dict[str, Rule] = {
    **dict.fromkeys(_REDUCTIONS, reduction),
    **dict.fromkeys(_POSITIONS, position),
    "cumsum": cumsum,
}
