"""torch's oneDNN operators. They are private, so only this module names them."""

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


def _absence() -> str | None:
    if not torch.backends.mkldnn.is_available():
        return "this torch was built without oneDNN"
    if not torch.backends.mkldnn.enabled:
        return "oneDNN is switched off (torch.backends.mkldnn.enabled)"
    for name, path in _OPERATORS.items():
        try:
            operator(name)
        except AttributeError:
            return f"this torch lacks the oneDNN operator {path}"
    return None


def has_kernels(precision: str) -> bool:
    return _absence() is None and (precision != "bf16" or _has_bf16_instructions())


def _isa_limit() -> str:
    return (
        os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA") or "ALL"
    ).upper()


def _has_bf16_instructions() -> bool:
    """Other AVX-512 CPUs get an emulation, whose 1 x 1 convolution can give wrong numbers."""
    capabilities = torch.cpu.get_capabilities()
    present = any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
    allowed = _isa_limit() not in ("AVX512_CORE", "AVX512_CORE_VNNI")
    return present and allowed and bool(operator("runs_bf16")())


def keeps_primitives(precision: str) -> bool:
    return has_kernels(precision) and library.is_available()


def shortcoming(precision: str) -> str | None:
    """Why a build of that precision is slow here, as a sentence for the user."""
    if absence := _absence():
        return f"{absence}, so the mkldnn build runs unfused, on torch's own kernels."
    if has_kernels(precision):
        return None
    return (
        "this CPU has no bf16 instructions, so the bf16 build runs unfused, in float32. "
        "Use precision: fp32 here."
    )


def version() -> str:
    """All that decides which kernels run on a given CPU."""
    built = re.search(r"(?:MKL-DNN|oneDNN) (v\S+)", torch.__config__.show())
    route = "kept primitives" if library.is_available() else "torch's operators"
    return f"torch {torch.__version__}, oneDNN {built and built[1]}, to {_isa_limit()}, {route}"
