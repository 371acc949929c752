"""Running one graph on many samples, as calibration and the comparisons of graphs do."""

import math
from collections.abc import Sequence
from typing import Any

from modelpress.ir.graph import Graph, Node
from modelpress.ir.types import Array
from modelpress.ops.devices import exact_float32
from modelpress.ops.executor import Observer, TorchRun, run_on_arrays
from modelpress.ops.schedule import ScheduledNode

FEWEST_MACS = 20_000_000
"""A smaller product does not repay the kernel that oneDNN compiles for each size."""


class Inference:
    """Like `execute` on torch's kernels, and up to twice as fast from the second call on.

    It keeps convolutions' weights packed for oneDNN, and on another `device` all constants there.
    Make a new one after changing the graph. What `observe` sees may be laid out channels-last.
    """

    def __init__(self, graph: Graph, device: Any = "cpu") -> None:
        self._graph, self._run = graph, PackedRun(device)

    def __call__(self, inputs: Sequence[Array], observe: Observer | None = None) -> list[Array]:
        """The outputs, as new arrays."""
        with exact_float32(self._run.device):
            return run_on_arrays(self._run, self._graph, inputs, observe)


class PackedRun(TorchRun):
    def __init__(self, device: Any) -> None:
        from modelpress import torch_internals

        super().__init__(device)
        self.onednn = torch_internals
        self.packs = self.device.type == "cpu" and torch_internals.has_onednn()
        self._packed: dict[Node, tuple[Any, Any]] = {}

    def call(self, step: ScheduledNode, args: dict[str, Any]) -> list[Any]:
        node = step.node
        if self.packs and node.op in ("convolution", "linear") and _has_float_weights(node):
            x, weight = args["input"], args["weight"]
            if node.op == "linear" and x.numel() * len(weight) >= FEWEST_MACS and x.ndim > 1:
                return [self.onednn.onednn_linear(x, weight, args["bias"])]
            if node.op == "convolution" and is_ordinary(node, x.shape):
                return [self._convolve(node, x, weight, args["bias"])]
        if node.op == "convolution" or "::" in node.op:  # These may depend on the layout.
            args = self.tensors.contiguous(args)
        return super().call(step, args)

    @staticmethod
    def geometry(node: Node) -> list[Any]:
        return [node[name] for name in ("padding", "stride", "dilation", "groups")]

    def _convolve(self, node: Node, x: Any, weight: Any, bias: Any) -> Any:
        geometry = self.geometry(node)
        if self._packed.get(node, [None])[0] != x.shape[1:]:  # The best layout depends on it.
            self._packed[node] = x.shape[1:], self.onednn.pack_filter(weight, geometry, x.shape)
        return self.onednn.onednn_convolution(x, self._packed[node][1], bias, geometry)


def _has_float_weights(node: Node) -> bool:
    weight, bias = node["weight"], node["bias"]
    fits = bias is None or bias.shape == weight.shape[:1]
    return fits and weight.data is not None and weight.dtype == "float32"


def is_ordinary(node: Node, shape: Sequence[int]) -> bool:
    """oneDNN gets some windows wrong that lie mostly in the padding, or make a single column."""
    if node["transposed"] or len(shape) != 4 or not math.prod(shape):
        return False
    for axis, size in enumerate(shape[2:]):
        pad, stride, step = (node[name][axis] for name in ("padding", "stride", "dilation"))
        span = (node["weight"].shape[2 + axis] - 1) * step + 1
        if 2 * pad >= span or size + 2 * pad < span + stride or size <= step:
            return False
    return True
