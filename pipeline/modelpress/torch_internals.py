"""Every private or experimental interface of torch that modelpress uses.

It is written for the one minor version of torch that this release requires. Unlike the rest of
`modelpress.api`, what it holds is not promised: any name here may change or go when torch does.
"""

import logging
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch._C import ScriptDict, ScriptList, ScriptModule, parse_schema  # noqa: F401
from torch._ops import OperatorBase, OpOverload  # noqa: F401
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_unflatten  # noqa: F401

# What brings in sympy or the compiler is imported on use, since that takes a second or more.

NO_MODULE = "_empty_nn_module_stack"
"""How the path starts that export gives to a node outside any module."""
SET_ITEM = torch.ops.aten._set_item.t
"""TorchScript's `container[key] = item`."""


@contextmanager
def quiet() -> Iterator[None]:
    """Silence torch, which logs a traceback for each failure, where failures are expected."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(level)


def cpu_has_bf16() -> bool:
    """Whether this CPU and oneDNN compute in bfloat16 natively."""
    return torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def uncompiled(module: torch.nn.Module) -> torch.nn.Module:
    """The module that was given to `torch.compile`, or else this one."""
    return getattr(module, "_orig_mod", module)


# oneDNN. A `geometry` is a convolution's padding, stride, dilation and groups.


def has_onednn() -> bool:
    """Whether the functions below can be used."""
    return torch.backends.mkldnn.is_available() and bool(torch.backends.mkldnn.enabled)


def pack_filter(weight: torch.Tensor, geometry: Sequence[Any], size: Sequence[int]) -> Any:
    """A convolution's weight, laid out for an input of that size."""
    return torch.ops.mkldnn._reorder_convolution_weight(weight, *geometry, list(size))


def onednn_convolution(x: torch.Tensor, packed: Any, bias: Any, geometry: Sequence[Any]) -> Any:
    """A 2-D convolution, whose result is channels-last."""
    x = x.contiguous(memory_format=torch.channels_last)
    return torch.ops.mkldnn._convolution_pointwise(x, packed, bias, *geometry, "none", [], "")


def onednn_linear(x: torch.Tensor, weight: torch.Tensor, bias: Any = None) -> torch.Tensor:
    """`linear`, which torch leaves to MKL. On AMD's CPUs that takes twice as long."""
    return torch.ops.mkldnn._linear_pointwise(x, weight.contiguous(), bias, "none", [], "")


def int8_layer(
    weight: torch.Tensor,
    scales: torch.Tensor,
    bias: torch.Tensor,
    zero_point: int,
    geometry: Sequence[Any],
    size: Sequence[int],
    dtype: torch.dtype,
) -> Callable[[torch.Tensor], torch.Tensor]:
    """scales * sum(weight * (x - zero_point)) + bias, for a uint8 x, as float32 or uint8.

    Without a geometry it is a linear layer. It is packed for an input of that size.
    """
    onednn, zeros = torch.ops.onednn, torch.zeros(len(scales), dtype=torch.int64)
    args: tuple[Any, ...]
    result: tuple[Any, ...] = 1.0, 0, None if dtype == torch.uint8 else dtype, "none", [], ""
    if not geometry:
        packed = onednn.qlinear_prepack(weight, list(size))
        args = 1.0, zero_point, packed, scales, zeros, bias, *result
        return lambda x: onednn.qlinear_pointwise(x, *args)
    geometry = geometry[1], geometry[0], *geometry[2:]
    packed = onednn.qconv_prepack(weight, scales, 1.0, zero_point, *geometry, list(size))
    args = 1.0, zero_point, packed, scales, zeros, bias, *geometry, *result
    return lambda x: onednn.qconv_pointwise(x.contiguous(memory_format=torch.channels_last), *args)


def int8_product(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """Of two int8 matrices, in int32. It is fast only with AVX-512 VNNI."""
    if 1 in (*first.shape, *second.shape):  # It misreads the strides of a single row.
        return first.int() @ second.int()
    return torch._int_mm(first, second)


# Operators


class DispatchMode(TorchDispatchMode):
    """The base of a mode that sees each kernel call."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or torch imports its compiler, which takes seconds.


def schema_of(op: Any) -> Any:
    """The schema of an overload from `torch.ops`, and None for anything else."""
    return getattr(op, "_schema", None)


def has_composite_kernel(op: Any) -> bool:
    """Whether torch writes the op in terms of others. TorchScript's own ops have no kernel."""
    return torch._C._dispatch_has_kernel(op.name()) and op._can_decompose()


def core_decompositions() -> dict[Any, Any]:
    """Torch's decomposition of each op into Core ATen ops."""
    from torch._decomp import _core_aten_decompositions_post_autograd

    return _core_aten_decompositions_post_autograd()


def make_fx(function: Callable[..., Any], decompositions: Mapping[Any, Any]) -> Any:
    """A function that traces `function` on its arguments into an FX graph of ATen calls."""
    from torch.fx.experimental import proxy_tensor

    return proxy_tensor.make_fx(function, decomposition_table=decompositions)


class SymbolicSizes:
    """A size for each key, with no example for torch to peek at."""

    def __init__(self, keys: Iterable[Any] = ()) -> None:
        from torch.fx.experimental.symbolic_shapes import ShapeEnv

        self._environment = environment = ShapeEnv()
        self.symbols = {key: environment.create_unbacked_symint() for key in dict.fromkeys(keys)}
        for symbol in self.symbols.values():
            torch._check(symbol >= 0)

    def fake_mode(self, **settings: Any) -> FakeTensorMode:
        """A mode in which tensors have no data, and may have these sizes."""
        return FakeTensorMode(shape_env=self._environment, **settings)

    def assumed(self) -> list[Any]:
        """The numbers and other symbols that torch has since taken some of the sizes to equal."""
        return [s.node.expr for s in self.symbols.values() if s.node.expr != s.node._expr]


# TorchScript


def compiled_module(module: torch.jit.ScriptModule) -> Any:
    """The `ScriptModule` of this file that a `torch.jit.ScriptModule` wraps."""
    return module._c


def class_name(compiled: Any) -> str:
    """The qualified name of a compiled module's class."""
    return compiled._type().qualified_name()


def method_of(compiled: Any, name: str) -> Any:
    """A compiled module's method, or None if it has none of that name."""
    return compiled._get_method(name) if compiled._has_method(name) else None


def inline_calls(graph: Any) -> None:
    """Replace each call in a TorchScript graph by the callee's body, in place."""
    torch._C._jit_pass_inline(graph)


@contextmanager
def checks_on_tensors() -> Iterator[None]:
    """Let `torch._check` take a tensor, as every comparison of sizes is one while tracing.

    It does not go through `__torch_function__`, so there is no hook but to replace it.
    """
    check = torch._check_with

    def lenient(error_type: Any, cond: Any, message: Any) -> None:
        with torch._C.DisableTorchFunction():
            check(error_type, bool(cond), message)

    torch._check_with = lenient
    try:
        yield
    finally:
        torch._check_with = check


@contextmanager
def exported_methods_ignored() -> Iterator[None]:
    """Or tracing compiles each method marked `torch.jit.export`, which it may be unable to."""
    has_exports = torch._jit_internal.module_has_exports
    torch._jit_internal.module_has_exports = lambda mod: False
    try:
        yield
    finally:
        torch._jit_internal.module_has_exports = has_exports


def traced_graph() -> Any:
    """The graph that the tracer is writing, if it is."""
    state = torch._C._get_tracing_state()
    return state.graph() if state else None


@contextmanager
def python_ops_without_subgraphs() -> Iterator[None]:
    """The tracer fails to copy an autograd function's ops if they read more than its arguments."""
    from torch.onnx._internal.torchscript_exporter._globals import GLOBALS

    before, GLOBALS.autograd_inlining = GLOBALS.autograd_inlining, False
    try:
        yield
    finally:
        GLOBALS.autograd_inlining = before


def traced_value(tensor: torch.Tensor) -> Any:
    """The value of that graph which now stands for the tensor."""
    return torch._C._get_value_trace(tensor)  # type: ignore[attr-defined]


# torch.export


@contextmanager
def recurrent_layers_as_loops() -> Iterator[None]:
    """Otherwise export finds a recurrent layer's sizes by unrolling it, which fixes the length."""
    from torch.export import _patches

    def forget_kernels() -> None:
        for op in (torch.ops.aten.lstm.input, torch.ops.aten.gru.input):
            op._dispatch_cache.clear()

    try:
        with (
            _patches.register_lstm_while_loop_decomposition(),
            _patches.register_gru_while_loop_decomposition(),
        ):
            forget_kernels()
            yield
    finally:
        forget_kernels()
