"""Naming the CPU, so that figures from different ones are never compared."""

import functools
import os
import platform
from pathlib import Path

_DECISIVE_FLAGS = (
    "avx2",
    "avx512f",
    "avx_vnni",
    "avx512_vnni",
    "avx512_bf16",
    "amx_tile",
    "asimddp",
    "i8mm",
    "sve",
)


@functools.cache
def cpu_name() -> str:
    """Such as `AMD EPYC (25/17; avx2 avx512f avx512_vnni)`: name, family/model, instructions."""
    cpuinfo = Path("/proc/cpuinfo")
    if not cpuinfo.exists():
        return platform.processor() or platform.machine()
    first = cpuinfo.read_text().split("\n\n")[0]
    fields = {k.strip(): v.strip() for k, _, v in (x.partition(":") for x in first.splitlines())}
    # Virtual machines give several generations one name; family and model tell them apart.
    keys = ("cpu family", "model", "CPU implementer", "CPU part")
    generation = "/".join(fields[key] for key in keys if key in fields)
    flags = fields.get("flags", fields.get("Features", "")).split()
    instructions = " ".join(flag for flag in _DECISIVE_FLAGS if flag in flags)
    return f"{fields.get('model name', platform.machine())} ({generation}; {instructions})"


def int8_saturates() -> bool:
    """Whether int8 kernels add products in 16 bits here: on x86, without VNNI or barred from it."""
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return False
    limit = os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA", "")
    return "vnni" not in cpu_name() or limit.upper() in ("SSE41", "AVX", "AVX2", "AVX512_CORE")


def usable_cores() -> int:
    """How many logical cores this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
