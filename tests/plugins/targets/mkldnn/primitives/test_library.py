"""Our declarations of oneDNN's C interface, against the headers that torch ships."""

import re
import subprocess
from pathlib import Path

import torch

from modelpress_plugins.targets.mkldnn.runtime.primitives import library

INCLUDE = Path(torch.__file__).parent / "include"

CHECKS = """
#include <type_traits>
#include "oneapi/dnnl/dnnl.h"
#include "oneapi/dnnl/dnnl_debug.h"
template <class T> constexpr char letter() {
    if (std::is_same_v<T, const char *>) return 's';
    if (std::is_same_v<T, const dnnl_version_t *>) return 'v';
    if (std::is_pointer_v<T>) return 'p';
    if (std::is_same_v<T, float>) return 'f';
    return std::is_same_v<T, size_t> ? 'z' : sizeof(T) == sizeof(int) ? 'i' : '?';
}
template <class R, class... A> constexpr bool is(R (*)(A...), const char *wanted) {
    const char found[] = {letter<R>(), letter<A>()..., 0};
    for (unsigned i = 0; i < sizeof found; ++i)
        if (found[i] != wanted[i]) return false;
    return true;
}
"""


def compiles(*conditions):
    source = CHECKS + "\n".join(f"static_assert({condition});" for condition in conditions)
    command = ["c++", "-std=c++17", "-fsyntax-only", f"-I{INCLUDE}", "-xc++", "-"]
    return subprocess.run(command, input=source, capture_output=True, text=True, check=False)


def test_constants_and_signatures_are_the_headers():
    constants = [
        f"{'DNNL' if name.isupper() else 'dnnl'}_{name} == {value:d}"
        for name, value in library.Dnnl.__members__.items()
    ]
    signatures = [
        f'is(dnnl_{name}, "{letters.replace(" ", "")}")'
        for name, letters in library.SIGNATURES.items()
    ]
    sizes = [f"DNNL_MAX_NDIMS == {library.MAX_NDIMS}", "sizeof(dnnl_exec_arg_t) == 16"]
    result = compiles(*constants, *signatures, *sizes)
    assert result.returncode == 0, result.stderr
    assert compiles('is(dnnl_engine_create, "ipii")').returncode != 0


def test_the_library_that_is_found_is_torchs_own():
    assert library.is_available()
    major, minor = library.library().functions["version"]()[:2]
    assert re.search(rf"DNN\)? v{major}\.{minor}\.", torch.__config__.show())
    assert f" v{library.library().version} " in torch.__config__.show()


def test_the_switch_leaves_it_unused(monkeypatch):
    monkeypatch.setenv(library.SWITCH, "0")
    assert not library.is_available()
