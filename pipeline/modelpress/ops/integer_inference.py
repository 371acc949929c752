"""Running a simulation's quantized layers on int8 kernels, which give the same sums sooner."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from modelpress.cpu import cpu_name, int8_saturates
from modelpress.ir.graph import Graph, Node, Value
from modelpress.ops.inference import Inference, PackedRun, is_ordinary
from modelpress.ops.schedule import ScheduledNode


class IntegerInference(Inference):
    """For a graph from `simulated`. Without `observe`, rounded values stay integers."""

    def __init__(self, graph: Graph, device: Any = "cpu") -> None:
        super().__init__(graph, device)
        is_pair_safe = graph.portable and graph.scheme is not None and graph.scheme.saturates
        if self._run.packs and "avx2" in cpu_name() and (is_pair_safe or not int8_saturates()):
            self._run = _IntegerRun(device)


class _Rounded(NamedTuple):
    """The value (steps - zero_point) * scale."""

    steps: Any
    """A uint8 tensor."""
    scale: float
    zero_point: int


class _IntegerRun(PackedRun):
    def __init__(self, device: Any) -> None:
        super().__init__(device)
        self._kernels: dict[tuple[Node, bool], Callable[[Any], Any]] = {}

    def to_numpy(self, item: Any) -> Any:
        return super().to_numpy(_real(item))

    def read(self, value: Value) -> Any:
        return _real(super().read(value))

    def step(self, step: ScheduledNode) -> list[Any]:
        node = step.node
        x = self.live.get(node["input"]) if node.op in _ON_INTEGERS else None
        if isinstance(x, _Rounded):
            if node.op == "relu" and not x.zero_point:
                return [x]
            if _is_quantizer(node) and _is_on_grid(x, node):
                return [x._replace(steps=_within(x.steps, node))]
            if _is_integer_layer(node, x.steps.shape):
                return [self._compute(node, x)]
        if _is_quantizer(node):
            return [_rounded(self.read(node["input"]) / node["scale"], node)]
        if node.op == "add" and not self.observe and (quantizer := _quantizer_after(node)):
            a, b = (self.live.get(node[name]) for name in ("input", "other"))
            if (
                isinstance(a, _Rounded)
                and isinstance(b, _Rounded)
                and a.steps.shape == b.steps.shape
            ):
                return [_rounded_sum(a, b, quantizer)]
        return super().step(step)

    def _compute(self, node: Node, x: _Rounded) -> Any:
        quantizer = None if self.observe else _quantizer_after(node)
        if (key := (node, quantizer is None)) not in self._kernels:
            self._kernels[key] = self._kernel(node, x, quantizer)
        result = self._kernels[key](x.steps)
        return result if quantizer is None else _Rounded(result, *_grid(quantizer))

    def _kernel(self, node: Node, x: _Rounded, quantizer: Node | None) -> Callable[[Any], Any]:
        torch, weight = self.tensors.torch, node["weight"].quantized
        step, zero_point = _grid(quantizer) if quantizer else (1.0, 0)
        scales = weight.scale.astype(np.float64) * x.scale / step
        bias = np.zeros_like(scales) + (0 if node["bias"] is None else node["bias"].data)
        operands = [scales.astype("float32"), (bias / step + zero_point).astype("float32")]
        return self.onednn.int8_layer(
            *self.tensors.to_torch([np.ascontiguousarray(weight.integers), *operands]),
            x.zero_point,
            self.geometry(node) if node.op == "convolution" else (),
            x.steps.shape,
            torch.uint8 if quantizer else torch.float32,
        )


_ON_INTEGERS = ("convolution", "linear", "relu", "fake_quantize")


def _real(item: Any) -> Any:
    if not isinstance(item, _Rounded):
        return item
    real = item.steps.float()
    return (real.sub_(item.zero_point) if item.zero_point else real).mul_(item.scale)


def _rounded(steps: Any, quantizer: Node, offset: float = 0.0) -> _Rounded:
    """`steps` + `offset` is the value over the quantizer's scale. It is overwritten."""
    scale, zero_point = _grid(quantizer)
    steps = steps.add_(offset).round_() if offset else steps.round_()
    steps = steps.add_(zero_point) if zero_point else steps
    last = quantizer["quant_max"] - quantizer["quant_min"]
    return _Rounded(steps.clamp_(0, last).byte(), scale, zero_point)


def _rounded_sum(a: _Rounded, b: _Rounded, quantizer: Node) -> _Rounded:
    first, second = (x.scale / quantizer["scale"] for x in (a, b))
    steps = a.steps.float().mul_(first).add_(b.steps.float(), alpha=second)
    return _rounded(steps, quantizer, -first * a.zero_point - second * b.zero_point)


def _is_quantizer(node: Node) -> bool:
    """Whether it rounds float32 to a grid that holds zero, and that uint8 holds."""
    if node.op != "fake_quantize" or node.output.dtype != "float32" or not node.output.rank:
        return False
    return node["quant_min"] <= node["zero_point"] <= node["quant_max"] < node["quant_min"] + 256


def _grid(quantizer: Node) -> tuple[float, int]:
    """Its scale and zero point, with its lowest integer moved to 0."""
    return quantizer["scale"], quantizer["zero_point"] - quantizer["quant_min"]


def _is_on_grid(x: _Rounded, quantizer: Node) -> bool:
    return (x.scale, x.zero_point) == _grid(quantizer)


def _within(steps: Any, quantizer: Node) -> Any:
    last = quantizer["quant_max"] - quantizer["quant_min"]
    return steps if last == 255 else steps.clamp(max=last)


def _quantizer_after(node: Node) -> Node | None:
    """The one that alone reads its result, perhaps after a ReLU that saturation does as well."""
    user = node.output.sole_user
    if rectifies := user is not None and user.op == "relu":
        user = user.output.sole_user
    if user is None or not _is_quantizer(user) or (rectifies and _grid(user)[1]):
        return None
    return user


def _is_integer_layer(node: Node, shape: Any) -> bool:
    weight = node["weight"].quantized if node.op in ("convolution", "linear") else None
    if weight is None or weight.storage_only or weight.zero_point is not None:
        return False
    bias, channels = node["bias"], (len(weight.integers),)
    if weight.axis or weight.scale.shape != channels:
        return False
    if bias is not None and (bias.data is None or bias.shape != channels):
        return False
    if node.op == "linear":
        return len(shape) > 1 and all(shape)
    return node["groups"] == 1 and is_ordinary(node, shape)
