import ctypes
import shutil
import subprocess

import pytest

from modelpress_plugins.targets.mkldnn.runtime.primitives.symbols import function_addresses

SOURCE = """
int ours_twice(int x) { return 2 * x; }
int ours_next(int x) { return x + 1; }
int not_ours_twice(int x) { return 0; }
int ours_datum = 7;
"""


@pytest.fixture
def compiled(tmp_path):
    def compile_library(*flags):
        path = tmp_path / "with space.so"
        command = ["cc", "-shared", "-fPIC", "-fvisibility=hidden", *flags, "-xc", "-", "-o", path]
        subprocess.run(command, input=SOURCE, text=True, check=True)
        return path

    return compile_library


def test_hidden_functions_are_found_and_run(compiled):
    path = compiled()
    assert not hasattr(ctypes.CDLL(path), "ours_twice")
    prototype = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)
    found = function_addresses(path, "ours_")
    assert {name: prototype(at)(21) for name, at in found.items()} == {"twice": 42, "next": 22}


def test_a_stripped_library_has_none(compiled):
    ctypes.CDLL(path := compiled("-s"))
    assert function_addresses(path, "ours_") == {}


def test_a_library_that_is_not_loaded_has_none(compiled, tmp_path):
    assert function_addresses(compiled(), "ours_") == {}
    assert function_addresses(tmp_path / "missing.so", "ours_") == {}


def test_a_library_that_was_replaced_after_loading_has_none(compiled, tmp_path):
    ctypes.CDLL(path := compiled())
    shutil.copy(path, tmp_path / "upgrade.so")
    (tmp_path / "upgrade.so").replace(path)
    assert function_addresses(path, "ours_") == {}
