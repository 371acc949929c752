"""The C interface of the oneDNN that is linked into torch."""

from __future__ import annotations

import ctypes
import functools
import os
import platform
import threading
import weakref
from collections.abc import Callable, Sequence
from ctypes import POINTER, byref, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p
from enum import IntEnum
from pathlib import Path
from typing import Any

import torch

from modelpress_plugins.targets.mkldnn.runtime.primitives.symbols import function_addresses

SWITCH = "MODELPRESS_ONEDNN_PRIMITIVES"
"""Set to 0, it leaves every layer to torch's operators."""
TESTED_VERSIONS = ("3.12.0",)
"""Nothing checks a call into C, and each version has its own faulty kernels to avoid.

Add one once this target's tests pass on a torch that has it.
"""
MAX_NDIMS = 12

creation_lock = threading.RLock()
"""Held while making what threads share. A fork waits for it, or the child would inherit it held."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=creation_lock.acquire,
        after_in_parent=creation_lock.release,
        after_in_child=creation_lock.release,
    )


class Dnnl(IntEnum):
    """Constants of `dnnl_types.h`, without their prefix."""

    bf16 = 2
    f32 = 3
    s32 = 4
    s8 = 5
    u8 = 6
    cpu = 1
    stream_default_flags = 1
    format_tag_any = 1
    scratchpad_mode_user = 1
    fpmath_mode_strict = 0
    forward_inference = 96
    query_exec_arg_md = 255
    convolution_direct = 1
    pooling_max = 511
    pooling_avg_exclude_padding = 1023
    binary_add = 131056
    binary_mul = 131057
    eltwise_relu = 32
    eltwise_tanh = 33
    eltwise_linear = 38
    eltwise_hardsigmoid = 40
    eltwise_logistic = 41
    eltwise_gelu_tanh = 43
    eltwise_swish = 44
    eltwise_clip = 46
    eltwise_gelu_erf = 49
    eltwise_hardswish = 52
    softmax_accurate = 196608
    use_scale = 2
    use_shift = 4
    ARG_SRC = 1
    ARG_SRC_1 = 2
    ARG_DST = 17
    ARG_WEIGHTS = 33
    ARG_BIAS = 41
    ARG_SCALE = 51
    ARG_SHIFT = 52
    ARG_SCRATCHPAD = 80
    ARG_ATTR_SCALES = 4096
    ARG_ATTR_ZERO_POINTS = 8192
    ARG_ATTR_MULTIPLE_POST_OP_BASE = 32768


class Argument(ctypes.Structure):
    _fields_ = (("role", c_int), ("memory", c_void_p))


_TYPES: dict[str, Any] = {
    "p": c_void_p,
    "i": c_int,
    "z": c_size_t,
    "f": c_float,
    "s": c_char_p,
    "v": POINTER(c_int),
}
SIGNATURES = {
    "version": "v",
    "status2str": "s i",
    "engine_create": "i piz",
    "stream_create": "i ppi",
    "memory_desc_create_with_strides": "i pipip",
    "memory_desc_create_with_tag": "i pipii",
    "memory_desc_clone": "i pp",
    "memory_desc_equal": "i pp",
    "memory_desc_get_size": "z p",
    "memory_create": "i pppp",
    "memory_set_data_handle": "i pp",
    "post_ops_create": "i p",
    "post_ops_append_sum": "i pfii",
    "post_ops_append_eltwise": "i piff",
    "post_ops_append_binary": "i pip",
    "primitive_attr_create": "i p",
    "primitive_attr_set_post_ops": "i pp",
    "primitive_attr_set_scales_mask": "i pii",
    "primitive_attr_set_zero_points_mask": "i pii",
    "primitive_attr_set_scratchpad_mode": "i pi",
    "primitive_attr_set_fpmath_mode": "i pi",
    "convolution_forward_primitive_desc_create": "i ppiippppppppp",
    "matmul_primitive_desc_create": "i ppppppp",
    "pooling_forward_primitive_desc_create": "i ppiipppppppp",
    "binary_primitive_desc_create": "i ppipppp",
    "eltwise_forward_primitive_desc_create": "i ppiippffp",
    "softmax_forward_primitive_desc_create": "i ppiippip",
    "layer_normalization_forward_primitive_desc_create": "i ppipppfip",
    "reorder_primitive_desc_create": "i pppppp",
    "primitive_desc_query_md": "p pii",
    "primitive_create": "i pp",
    "primitive_execute": "i ppip",
    "memory_desc_destroy": "i p",
    "memory_destroy": "i p",
    "post_ops_destroy": "i p",
    "primitive_attr_destroy": "i p",
    "primitive_desc_destroy": "i p",
    "primitive_destroy": "i p",
}
"""The result's type, then the arguments', by their letters in `_TYPES`."""


class Refused(RuntimeError):
    """oneDNN has no primitive for what was asked. Nothing has run."""


class Handle(c_void_p):
    """An object of oneDNN's, destroyed with this one."""


class Library:
    def __init__(self, addresses: dict[str, int]) -> None:
        self.functions: dict[str, Callable[..., Any]] = {}
        for name, signature in SIGNATURES.items():
            # Letting go of the GIL costs more than most of these take.
            slow = name in ("primitive_create", "primitive_execute")
            prototype = ctypes.CFUNCTYPE if slow else ctypes.PYFUNCTYPE
            types = [_TYPES[letter] for letter in signature.replace(" ", "")]
            self.functions[name] = prototype(*types)(addresses[name])
        self.version = ".".join(map(str, self.functions["version"]()[:3]))
        if self.version not in TESTED_VERSIONS:
            tested = ", ".join(TESTED_VERSIONS)
            raise Refused(f"oneDNN is {self.version}, and its C interface is tested with {tested}")
        self.engine = self.make("engine_create", None, Dnnl.cpu, 0)
        self.stream = self.make("stream_create", None, self.engine, Dnnl.stream_default_flags)

    def call(self, name: str, *args: Any) -> None:
        if status := self.functions[name](*args):
            raise self.failure(name, status)

    def failure(self, name: str, status: int) -> RuntimeError:
        kind = Refused if "desc_create" in name else RuntimeError
        return kind(f"oneDNN's {name}: {self.functions['status2str'](status).decode()}")

    def make(self, name: str, kind: str | None, *args: Any) -> Handle:
        """Call a function whose first argument receives an object that `<kind>_destroy` ends."""
        handle = Handle()
        self.call(name, byref(handle), *args)
        if kind is not None:
            weakref.finalize(handle, self.functions[f"{kind}_destroy"], handle.value).atexit = False
        return handle


def dims(sizes: Sequence[int]) -> ctypes.Array[c_int64]:
    if len(sizes) > MAX_NDIMS:
        raise Refused(f"oneDNN takes at most {MAX_NDIMS} axes")
    return (c_int64 * MAX_NDIMS)(*sizes)


@functools.cache
def _open() -> Library | str:
    """The library, or why it cannot be used."""
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        return "oneDNN's C interface is used only on x86-64 Linux"
    addresses = function_addresses(Path(torch.__file__).parent / "lib/libtorch_cpu.so", "dnnl_")
    if missing := SIGNATURES.keys() - addresses.keys():
        return f"dnnl_{min(missing)} is not in the symbol table of torch's library"
    try:
        return Library(addresses)
    except Refused as error:
        return str(error)


def why_unavailable() -> str | None:
    if os.environ.get(SWITCH) == "0":
        return f"{SWITCH} is 0"
    with creation_lock:  # There must be one engine: a primitive refuses another's memory.
        opened = _open()
    return opened if isinstance(opened, str) else None


def is_available() -> bool:
    return why_unavailable() is None


def library() -> Library:
    with creation_lock:
        opened = _open()
    assert isinstance(opened, Library), opened
    return opened
