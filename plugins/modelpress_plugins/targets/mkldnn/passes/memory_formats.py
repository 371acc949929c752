"""How each value will lie in memory, as meta tensors that the rules can be asked about.

Only speed rests on these answers: the kernels check sizes and strides again when they run.
"""

import contextlib
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from modelpress.api import Array, Graph, Node, StageError, Value, execute, ops_tagged
from modelpress_plugins.targets.mkldnn import rules
from modelpress_plugins.targets.mkldnn.dialect import NARROWING, REORDER, RUN, WIDENING, layer_args

UNSEEN_SIZE = 16
"""Stands for a size in a branch that the stand-in inputs did not take."""

_SAME_SHAPE = {*NARROWING, *WIDENING, REORDER, "fake_quantize", "round_to"}


def _slice(source: Tensor, node: Node, shape: tuple[int, ...]) -> Tensor:
    dim, start = node["dim"], node["start"] if isinstance(node["start"], int) else 0
    strided = source[(slice(None),) * dim + (slice(start, None, node["step"]),)]
    return strided.narrow(dim, 0, shape[dim])


VIEWS: dict[str, Callable[[Tensor, Node, tuple[int, ...]], Tensor]] = {
    "expand": lambda source, node, shape: source.expand(shape),
    "permute": lambda source, node, shape: source.permute(node["dims"]),
    "reshape": lambda source, node, shape: source.view(shape),
    "select": lambda source, node, shape: source.select(node["dim"], 0),
    "slice": _slice,
    "split": lambda source, node, shape: source.narrow(node["dim"], 0, shape[node["dim"]]),
    "squeeze": lambda source, node, shape: source.squeeze(node["dim"]),
    "unsqueeze": lambda source, node, shape: source.unsqueeze(node["dim"]),
}


class Sizes:
    """Each value's shape at the sizes that the graph was captured at."""

    def __init__(self, graph: Graph) -> None:
        self._dims = graph.dims
        self._seen: dict[str, tuple[int, ...]] = {}
        products = ops_tagged("product")
        results = (value for node in graph.walk() if node.op in products for value in node.outputs)
        if any(None in value.shape for value in results):
            # A model may refuse made-up inputs; the sizes seen until then still help.
            with contextlib.suppress(StageError):
                inputs = [np.ones(self(value), value.dtype) for value in graph.inputs]
                execute(graph, inputs, observe=self._record)

    def _record(self, value: Value, array: Array) -> None:
        if array.size:  # A length that the data decides may be 0 for these inputs.
            self._seen.setdefault(value.name, array.shape)

    def __call__(self, value: Value) -> tuple[int, ...]:
        if value.name in self._seen:
            return self._seen[value.name]
        return tuple(
            dim if isinstance(dim, int) else self._dims.get(dim or "", UNSEEN_SIZE)
            for dim in value.shape
        )

    def extend(self, graph: Graph) -> bool:
        """A pass that notes the sizes of the conversions added since."""
        for node in graph.walk():
            if node.op in _SAME_SHAPE and node["input"].name in self._seen:
                self._seen.setdefault(node.output.name, self._seen[node["input"].name])
        return False


class Tensors:
    """A meta tensor for each value of a graph as it is now."""

    def __init__(self, graph: Graph, sizes: Sizes) -> None:
        self._sizes = sizes
        self._plain = ops_tagged("product", "attention") | {"reshape", "softmax"}
        """Ops whose result is plain whatever their input is."""
        self._made: dict[Value, Tensor] = {}
        for node in graph.walk():
            for value in node.outputs:
                self._made[value] = self._result(node, value)

    def __getitem__(self, value: Value) -> Tensor:
        return self._made[value] if value in self._made else self.dense(value, False)

    def dense(self, value: Value, channels_last: bool) -> Tensor:
        tensor = torch.empty(self._sizes(value), dtype=getattr(torch, value.dtype), device="meta")
        format = rules.source_format(value.rank, channels_last)
        return tensor if format is None else rules.in_format(tensor, format)

    def _result(self, node: Node, value: Value) -> Tensor:
        if node.op == REORDER:
            return rules.in_format(self[node["input"]], node["format"])
        if node.op in VIEWS:
            # It raises where torch would copy instead, or where a size is only a stand-in.
            with contextlib.suppress(RuntimeError, IndexError):
                return VIEWS[node.op](self[node["input"]], node, self._sizes(value))
        if node.op in (RUN, "convolution"):
            return self.dense(value, "stride" in layer_args(node))
        operands = [self[operand] for operand in node.inputs if operand.rank == value.rank]
        follows = node.op not in self._plain and "::" not in node.op.removeprefix("mkldnn::")
        return self.dense(value, follows and bool(operands) and _is_channels_last(operands[0]))


def _is_channels_last(tensor: Tensor) -> bool:
    return 3 <= tensor.ndim <= 5 and tensor.stride(1) == 1 and not tensor.is_contiguous()
