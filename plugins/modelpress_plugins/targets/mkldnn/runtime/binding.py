"""From a node to the function that computes it. Prepacks are folded to constants here."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor

from modelpress.api import Node, Value, map_values, trait, values_in
from modelpress_plugins.targets.mkldnn import dialect, rules
from modelpress_plugins.targets.mkldnn.runtime import conversions, onednn, primitive_selection
from modelpress_plugins.targets.mkldnn.runtime.algorithms import ALGORITHMS
from modelpress_plugins.targets.mkldnn.runtime.fused import Repacking, bind
from modelpress_plugins.targets.mkldnn.runtime.kernel_spec import (
    Kernel,
    KernelSpec,
    Packed,
    Post,
    settings_of,
)
from modelpress_plugins.targets.mkldnn.runtime.primitives import library
from modelpress_plugins.targets.mkldnn.runtime.primitives.attention import Attention, hides_no_row
from modelpress_plugins.targets.mkldnn.runtime.primitives.descriptions import PrimitiveOp
from modelpress_plugins.targets.mkldnn.runtime.primitives.layers import PrimitiveLayer
from modelpress_plugins.targets.mkldnn.runtime.primitives.segment import as_kernel

CONVERSIONS: dict[str, Callable[..., Kernel]] = {
    dialect.QUANTIZE: conversions.quantizer,
    dialect.DEQUANTIZE: conversions.dequantizer,
    dialect.TO_BF16: lambda: Tensor.bfloat16,
    dialect.TO_FLOAT: lambda: Tensor.float,
    dialect.REORDER: lambda format: partial(rules.in_format, format=format),
}


class BoundKernel(NamedTuple):
    """`function(*operands, **named)`, where each value stands for its tensor."""

    function: Callable[..., Any]
    operands: list[Value]
    named: dict[str, Any]
    step: PrimitiveOp | None = None
    """The same as oneDNN's primitives, which can run in a segment with its neighbours."""
    checks: Sequence[tuple[Callable[[Tensor], bool], Value]] = ()
    """What must hold of operands from outside that segment, for `step` to be right."""


class Binder:
    def __init__(self, precision: str) -> None:
        self._primitives = onednn.has_kernels(precision) and library.is_available()
        self._in_bf16 = precision == "bf16"
        self._packed: dict[str, Packed] = {}

    def __call__(self, node: Node) -> BoundKernel:
        if node.op == dialect.RUN:
            return self.run(node, Post.of(node))
        call = _on_torch(node)
        if is_attention := self._primitives and node.op == primitive_selection.ATTENTION:
            call = call._replace(function=Attention(node["scale"], call.function))
        if not self._primitives or (found := primitive_selection.primitive_op_of(node)) is None:
            return call
        if self._in_bf16 and node.op in primitive_selection.ONLY_FLOAT32:
            return call
        step, operands = found
        if is_attention:
            checks = [(hides_no_row, mask) for mask in operands[3:]]
            return BoundKernel(_positional(call, operands), operands, {}, step, checks)
        kernel = as_kernel(step, len(operands), _positional(call, operands))
        return BoundKernel(kernel, operands, {}, step)

    def run(self, node: Node, post: Post) -> BoundKernel:
        operands = [node["input"], node["other"]] if post.binary else [node["input"]]
        prepack = dialect.prepack_of(node)
        layer = KernelSpec.of(prepack)
        algorithm = ALGORITHMS[prepack["algorithm"]]
        if not (onednn.has_kernels(layer.precision) and algorithm.applies(layer)):
            algorithm = ALGORITHMS["native"]
        if prepack["dynamic"] and layer.axes:
            return BoundKernel(Repacking(layer, algorithm.prepack, post), operands, {})
        shared = repr(map_values(prepack.args, lambda value: value.name))
        if shared not in self._packed:
            self._packed[shared] = algorithm.prepack(layer)
        packed = self._packed[shared]
        step = packed.step(post) if isinstance(packed, PrimitiveLayer) else None
        return BoundKernel(bind(layer, packed, post), operands, {}, step)


def _on_torch(node: Node) -> BoundKernel:
    if node.op in CONVERSIONS:
        return BoundKernel(CONVERSIONS[node.op](**settings_of(node, "input")), [node["input"]], {})
    fixed = {name: item for name, item in node.args.items() if not any(values_in(item))}
    if node.op == "max_pool" and node.output.dtype == "uint8":
        return BoundKernel(conversions.uint8_max_pool(**fixed), [node["input"]], {})
    named = {name: item for name, item in node.args.items() if name not in fixed}
    kernel = partial(trait(node.op).kernel, **fixed)
    # An op that the graph knows nothing about may read strides; for convolutions, see
    # `padding_workarounds`.
    plain = "::" in node.op or node.op == "convolution"
    return BoundKernel(partial(_with_contiguous_inputs, kernel) if plain else kernel, [], named)


def _positional(call: BoundKernel, operands: list[Value]) -> Kernel:
    if call.operands:
        return call.function
    places = {name: operands.index(value) for name, value in call.named.items()}
    return lambda *given: call.function(**{name: given[index] for name, index in places.items()})


def _with_contiguous_inputs(kernel: Callable[..., Any], /, **args: Any) -> Any:
    tensors = {name: item.contiguous() for name, item in args.items() if isinstance(item, Tensor)}
    return kernel(**args | tensors)
