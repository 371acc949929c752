"""torch's private oneDNN operators, which only this module names, and the route a build takes."""

import os
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from modelpress_plugins.targets.mkldnn.runtime.primitives import library

_OPERATORS = {
    "prepack_convolution": "mkldnn._reorder_convolution_weight.default",
    "convolution": "mkldnn._convolution_pointwise.default",
    "convolution_binary": "mkldnn._convolution_pointwise.binary",
    "convolution_sum": "mkldnn._convolution_pointwise_.binary",
    "prepack_transposed": "mkldnn._reorder_convolution_transpose_weight.default",
    "transposed": "mkldnn._convolution_transpose_pointwise.default",
    "prepack_linear": "mkldnn._reorder_linear_weight.default",
    "linear": "mkldnn._linear_pointwise.default",
    "linear_binary": "mkldnn._linear_pointwise.binary",
    "prepack_int8_convolution": "onednn.qconv_prepack.default",
    "int8_convolution": "onednn.qconv_pointwise.default",
    "int8_convolution_sum": "onednn.qconv2d_pointwise.binary",
    "prepack_int8_linear": "onednn.qlinear_prepack.default",
    "int8_linear": "onednn.qlinear_pointwise.default",
    "int8_linear_sum": "onednn.qlinear_pointwise.binary",
    "int8_max_pool": "quantized.max_pool2d.default",
    "runs_bf16": "mkldnn._is_mkldnn_bf16_supported.default",
}


def operator(name: str) -> Callable[..., Any]:
    namespace, op, overload = _OPERATORS[name].split(".")
    found = getattr(getattr(getattr(torch.ops, namespace), op), overload)
    # Straight to the dispatcher: searching the arguments for tensor subclasses costs 3% in int8.
    boxed = getattr(torch._C, "_dispatch_call_boxed", None)
    return partial(boxed, found._handle) if boxed and hasattr(found, "_handle") else found


def _why_no_kernels(precision: str) -> str | None:
    if not torch.backends.mkldnn.is_available():
        return "this torch was built without oneDNN"
    if not torch.backends.mkldnn.enabled:
        return "oneDNN is switched off (torch.backends.mkldnn.enabled)"
    for name, path in _OPERATORS.items():
        try:
            operator(name)
        except AttributeError:
            return f"this torch lacks the oneDNN operator {path}"
    if precision == "bf16" and not _has_bf16_instructions():
        return "this CPU has no bf16 instructions"
    return None


def has_kernels(precision: str) -> bool:
    return _why_no_kernels(precision) is None


def _isa_limit() -> str:
    limit = os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA") or "ALL"
    return limit.upper()


def _has_bf16_instructions() -> bool:
    """Other AVX-512 CPUs get an emulation, whose 1 x 1 convolution can give wrong numbers."""
    capabilities = torch.cpu.get_capabilities()
    present = any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
    allowed = _isa_limit() not in ("AVX512_CORE", "AVX512_CORE_VNNI")
    return present and allowed and bool(operator("runs_bf16")())


def route(precision: str) -> str:
    """How a build of that precision runs here, and why."""
    if reason := _why_no_kernels(precision):
        return f"torch's own kernels: {reason}"
    if reason := library.why_unavailable():
        return f"torch's oneDNN operators: {reason}"
    return f"oneDNN's C interface: version {library.library().version} is tested"


def unfused_warning(precision: str) -> str | None:
    if (reason := _why_no_kernels(precision)) is None:
        return None
    way_out = " Use precision: fp32 here." if has_kernels("fp32") else ""
    return f"{reason}, so the mkldnn build runs unfused, in float32.{way_out}"


def version() -> str:
    """All that decides which kernels run on a given CPU."""
    built = re.search(r"(?:MKL-DNN|oneDNN) (v\S+)", torch.__config__.show())
    calls = "kept primitives" if library.is_available() else "torch's operators"
    return f"torch {torch.__version__}, oneDNN {built and built[1]}, to {_isa_limit()}, {calls}"
